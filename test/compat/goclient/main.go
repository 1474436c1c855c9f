//go:build compat

// Goclient hosts apache/rocketmq-client-go for package driver. That client keeps
// global state and has data races, so it stays out of the test process.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/apogee-mq/apogee/test/compat/driver"
)

// client is one started stock client.
type client interface {
	serve(request driver.Request) (driver.Reply, error)
	Shutdown() error
}

// host holds the open clients and the way back to the test.
type host struct {
	clients sync.Map

	mu      sync.Mutex
	replies *json.Encoder
}

func main() {
	h := &host{replies: json.NewEncoder(os.Stdout)}
	os.Stdout = os.Stderr // the client library prints now and then
	requests := json.NewDecoder(os.Stdin)
	for {
		var request driver.Request
		if err := requests.Decode(&request); errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			log.Fatalf("read request: %v", err)
		}
		go func() {
			reply, err := h.serve(request)
			if err != nil {
				reply = driver.Reply{Error: describe(err)}
			}
			reply.ID = request.ID
			h.write(reply)
		}()
	}
}

func (h *host) write(reply driver.Reply) {
	h.mu.Lock()
	err := h.replies.Encode(reply)
	h.mu.Unlock()
	if err != nil {
		log.Fatalf("write reply: %v", err)
	}
}

func (h *host) serve(request driver.Request) (driver.Reply, error) {
	if request.Op == "open" {
		c, err := h.open(request.Client, *request.Options)
		if err == nil {
			h.clients.Store(request.Client, c)
		}
		return driver.Reply{}, err
	}
	found, _ := h.clients.Load(request.Client)
	c, ok := found.(client)
	if !ok {
		return driver.Reply{}, fmt.Errorf("client %s is not open", request.Client)
	}
	if request.Op == "close" {
		h.clients.Delete(request.Client)
		return driver.Reply{}, c.Shutdown()
	}
	return c.serve(request)
}

func (h *host) open(name string, options driver.Options) (client, error) {
	report := func(messages []*primitive.MessageExt) {
		h.write(driver.Reply{Client: name, Messages: deliveries(messages)})
	}
	switch options.Role {
	case driver.Producer:
		return openProducer(name, options)
	case driver.Transactor:
		return openTransactor(name, options, report)
	case driver.Push:
		return openPush(name, options, report)
	case driver.LitePull:
		return openLitePull(name, options, report)
	case driver.Pull:
		return openPull(name, options)
	case driver.Admin:
		return openAdmin(options)
	}
	return nil, fmt.Errorf("unknown role %q", options.Role)
}

func resolver(options driver.Options) primitive.NsResolver {
	return primitive.NewPassthroughResolver(strings.Split(options.NameServers, ";"))
}

func traceConfig(options driver.Options) *primitive.TraceConfig {
	return &primitive.TraceConfig{Access: primitive.Local, Resolver: resolver(options)}
}

func unsupported(request driver.Request) (driver.Reply, error) {
	return driver.Reply{}, fmt.Errorf("this Go client has no operation %q", request.Op)
}

// The client library gives response codes only as text.
var responseCode = regexp.MustCompile(`(?i)code: (\d+)`)

func describe(err error) *driver.Error {
	described := &driver.Error{Text: err.Error()}
	if match := responseCode.FindStringSubmatch(described.Text); match != nil {
		described.Code, _ = strconv.Atoi(match[1]) // digits only
	}
	return described
}

func credentials(options driver.Options) primitive.Credentials {
	return primitive.Credentials{AccessKey: options.AccessKey, SecretKey: options.SecretKey}
}
