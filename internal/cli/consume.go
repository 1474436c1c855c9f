package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"time"

	"github.com/spf13/cobra"

	"github.com/apogee-mq/apogee/client"
)

const (
	topicPollInterval = 200 * time.Millisecond
	commitInterval    = 5 * time.Second
)

var starts = map[string]client.Start{"first": client.FromFirst, "last": client.FromLast}

func consumeCommand() *cobra.Command {
	var (
		c    consumption
		from string
	)
	cmd := &cobra.Command{
		Use:   "consume TOPIC",
		Short: "Print a topic's messages",
		Long: `Print the body of each message in TOPIC on a line, and wait for more until
interrupted. Messages of one queue come in order; those of different queues do not.

With --group, resume from that group's offsets and store them. The command does not
share queues with the group's other consumers, so give it a group of its own.`,
		Example: `  apogee consume orders
  apogee consume orders --from last --tag 'paid || shipped'
  apogee consume orders --group audit --count 100 > next-hundred.txt`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("name one topic: apogee consume TOPIC")
			}
			return nil
		},
	}
	nameServers := addNameServerFlag(cmd)
	cmd.Flags().StringVar(&from, "from", "first", "start at the `first|last` message, where the group has no offset")
	cmd.Flags().UintVar(&c.count, "count", 0, "stop after `N` messages (default: never)")
	cmd.Flags().StringVar(&c.config.Group, "group", "", "the consumer `group` whose offsets to resume from and store")
	cmd.Flags().StringVar(&c.config.Tags, "tag", "", "print only messages with one of these `tags`, as in 'a || b'")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		cmd.SilenceUsage = true
		start, ok := starts[from]
		if !ok {
			return fmt.Errorf("--from is %q; use first or last", from)
		}
		c.stdout, c.stderr = cmd.OutOrStdout(), cmd.ErrOrStderr()
		c.config.NameServers, c.config.Topic, c.config.From = nameServers(), args[0], start
		c.config.Logger = slog.New(slog.NewTextHandler(c.stderr, nil))
		return c.run(cmd.Context())
	}
	return cmd
}

// consumption is one run of the consume command.
type consumption struct {
	config         client.ReaderConfig
	count, printed uint
	stdout, stderr io.Writer
}

func (c *consumption) run(ctx context.Context) error {
	reader, err := c.open(ctx)
	if reader == nil {
		return err
	}
	defer reader.Close()
	for {
		if err := c.printFor(ctx, reader, commitInterval); err != nil {
			return err // with no commit, since a message that was read has not been printed
		}
		finished := ctx.Err() != nil || c.enough()
		if c.config.Group != "" {
			err = reader.Commit(context.WithoutCancel(ctx))
		}
		if finished {
			return err
		}
		if err != nil {
			c.config.Logger.Warn("offsets are not stored yet", "cause", err)
		}
	}
}

// open waits for the topic to exist. It returns neither reader nor error if ctx
// ends first.
func (c *consumption) open(ctx context.Context) (*client.Reader, error) {
	config := c.config
	for waiting := false; ctx.Err() == nil; waiting = true {
		reader, err := client.OpenReader(ctx, config)
		if err == nil || ctx.Err() == nil && !errors.Is(err, client.ErrNoTopic) {
			return reader, err
		}
		if !waiting && ctx.Err() == nil {
			fmt.Fprintf(c.stderr, "The topic %s does not exist yet. Waiting for it...\n", config.Topic)
			config.From = client.FromFirst // all that it will hold comes after the command's start
		}
		select {
		case <-ctx.Done():
		case <-time.After(topicPollInterval):
		}
	}
	return nil, nil
}

func (c *consumption) printFor(ctx context.Context, reader *client.Reader, period time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, period)
	defer cancel()
	for !c.enough() && ctx.Err() == nil {
		delivery, err := reader.Read(ctx)
		if _, unreadable := errors.AsType[*client.UnreadableError](err); unreadable {
			c.config.Logger.Warn("skipped a message", "cause", err)
			continue
		}
		if err == nil {
			_, err = fmt.Fprintf(c.stdout, "%s\n", delivery.Body)
			c.printed++
		}
		if err != nil && !errors.Is(err, ctx.Err()) {
			return err
		}
	}
	return nil
}

func (c *consumption) enough() bool { return c.count > 0 && c.printed >= c.count }
