package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/apogee-mq/apogee/client"
)

// maxLineSize is the most that a frame could carry.
const maxLineSize = 16 << 20

func sendCommand() *cobra.Command {
	var template client.Message
	cmd := &cobra.Command{
		Use:   "send TOPIC [BODY...]",
		Short: "Send messages to a topic",
		Long: `Send each BODY as a message or, if there is none, each line of standard input that
is not empty. Print where each was stored, and stop at the first failure.

Messages take turns among the topic's queues, so they may be read in another order.
A topic that does not exist is created if the brokers allow that.`,
		Example: `  apogee send orders 'hello' 'world'
  apogee send orders --tag paid --key order-17 '{"total": 42}'
  apogee send orders --delay-level 3 'ten seconds later'
  apogee send logs -n 10.0.0.1:9876 < app.log`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("name a topic: apogee send TOPIC [BODY...]")
			}
			return nil
		},
	}
	nameServers := addNameServerFlag(cmd)
	cmd.Flags().StringVar(&template.Tag, "tag", "", "the `tag` that consumers can filter by")
	cmd.Flags().StringArrayVar(&template.Keys, "key", nil, "a `key` to look the messages up by; may be repeated")
	cmd.Flags().IntVar(&template.DelayLevel, "delay-level", 0, "deliver after this `level`'s delay; by default 1 is 1s, 2 is 5s, 3 is 10s, and 18 is 2h")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		cmd.SilenceUsage = true
		producer, err := client.NewProducer(client.ProducerConfig{NameServers: nameServers()})
		if err != nil {
			return err
		}
		defer producer.Close()
		send := func(body string) error {
			m := template
			m.Topic, m.Body = args[0], []byte(body)
			receipt, err := producer.Send(cmd.Context(), m)
			if err == nil {
				_, err = fmt.Fprintf(cmd.OutOrStdout(), "sent %s to %s, queue %d, offset %d\n", receipt.ID, receipt.Broker, receipt.Queue, receipt.Offset)
			}
			return err
		}
		if len(args) == 1 {
			return sendLines(cmd.Context(), cmd.InOrStdin(), send)
		}
		for _, body := range args[1:] {
			if err := send(body); err != nil {
				return err
			}
		}
		return nil
	}
	return cmd
}

// sendLines reads on another goroutine, since nothing can interrupt a read of
// standard input.
func sendLines(ctx context.Context, input io.Reader, send func(string) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	scanner := bufio.NewScanner(input)
	scanner.Buffer(nil, maxLineSize)
	lines := make(chan string)
	go func() {
		for scanner.Scan() {
			select {
			case lines <- scanner.Text():
			case <-ctx.Done():
				return
			}
		}
		close(lines)
	}()

	for number := 1; ; number++ {
		var err error
		select {
		case <-ctx.Done():
			return fmt.Errorf("interrupted before line %d", number)
		case line, more := <-lines:
			switch {
			case more && line != "":
				err = send(line)
			case !more && scanner.Err() == nil:
				return nil
			case !more:
				err = scanner.Err()
			}
		}
		if errors.Is(err, bufio.ErrTooLong) {
			return fmt.Errorf("line %d is longer than %d bytes, which no broker accepts", number, maxLineSize)
		}
		if err != nil {
			return fmt.Errorf("line %d: %w", number, err)
		}
	}
}

// addNameServerFlag gives -n to a command that talks to a running cluster.
func addNameServerFlag(cmd *cobra.Command) (addresses func() []string) {
	list := cmd.Flags().StringP("namesrv", "n", "", "the name servers, as `'host:port;host:port'` (default: $NAMESRV_ADDR, or else 127.0.0.1:9876)")
	return func() []string {
		return strings.FieldsFunc(cmp.Or(*list, os.Getenv("NAMESRV_ADDR"), defaultNameServer), func(r rune) bool {
			return r == ';' || r == ',' || unicode.IsSpace(r)
		})
	}
}
