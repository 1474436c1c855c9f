//go:build compat

package driver

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// callTimeout is above every timeout of the stock clients.
const callTimeout = 90 * time.Second

// clientCount makes client names, and so stock's client ids, unique.
var clientCount atomic.Int64

// Process is a child process that hosts any number of clients.
type Process struct {
	cmd    *exec.Cmd
	exited chan struct{}
	cause  error // set before exited closes

	writeMu  sync.Mutex
	requests *json.Encoder

	mu       sync.Mutex
	lastID   int64
	pending  map[int64]chan Reply
	received map[string][]Delivery
}

// Start runs cmd, whose standard input and output must be unset.
func Start(cmd *exec.Cmd) (*Process, error) {
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("start client driver: %w", err)
	}
	p := &Process{
		cmd:      cmd,
		exited:   make(chan struct{}),
		requests: json.NewEncoder(stdin),
		pending:  map[int64]chan Reply{},
		received: map[string][]Delivery{},
	}
	go p.readReplies(stdout)
	return p, nil
}

// Kill ends the process without letting its clients say goodbye.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // fails only if it has already exited
	<-p.exited
}

// Pause freezes the process and its clients with SIGSTOP.
func (p *Process) Pause() error { return p.cmd.Process.Signal(syscall.SIGSTOP) }

// Resume undoes Pause.
func (p *Process) Resume() error { return p.cmd.Process.Signal(syscall.SIGCONT) }

// Open creates and starts a client.
func (p *Process) Open(options Options) (*Client, error) {
	// A stock client without a name server asks a public host for one.
	if options.NameServers == "" {
		return nil, errors.New("open client: Options.NameServers is empty")
	}
	name := "c" + strconv.Itoa(os.Getpid()) + "n" + strconv.FormatInt(clientCount.Add(1), 10)
	c := &Client{Name: cmp.Or(options.Name, name), process: p}
	if _, err := c.call(Request{Op: "open", Options: &options}); err != nil {
		return nil, err
	}
	return c, nil
}

func (p *Process) readReplies(stdout io.Reader) {
	defer close(p.exited)
	replies := json.NewDecoder(stdout)
	for {
		var reply Reply
		if err := replies.Decode(&reply); err != nil {
			_ = p.cmd.Process.Kill()
			p.cause = errors.Join(err, p.cmd.Wait())
			return
		}
		p.mu.Lock()
		if reply.ID == 0 {
			p.received[reply.Client] = append(p.received[reply.Client], reply.Messages...)
		} else {
			p.pending[reply.ID] <- reply
			delete(p.pending, reply.ID)
		}
		p.mu.Unlock()
	}
}

func (p *Process) call(request Request) (Reply, error) {
	answer := make(chan Reply, 1)
	p.mu.Lock()
	p.lastID++
	request.ID = p.lastID
	p.pending[request.ID] = answer
	p.mu.Unlock()

	p.writeMu.Lock()
	err := p.requests.Encode(request)
	p.writeMu.Unlock()
	if err != nil {
		return Reply{}, fmt.Errorf("%s: write to client driver: %w", request.Op, err)
	}

	select {
	case reply := <-answer:
		if reply.Error != nil {
			return reply, fmt.Errorf("%s: %w", request.Op, reply.Error)
		}
		return reply, nil
	case <-p.exited:
		return Reply{}, fmt.Errorf("%s: client driver exited: %w", request.Op, p.cause)
	case <-time.After(callTimeout):
		return Reply{}, fmt.Errorf("%s: no reply from client driver in %v", request.Op, callTimeout)
	}
}
