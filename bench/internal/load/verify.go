package load

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/apogee-mq/apogee/internal/wire"
)

// indexLag is how long a broker may take to show an acknowledged message:
// stock builds its queues behind its log.
const indexLag = 30 * time.Second

// Verify checks that every acknowledged message is where the broker said, with
// the body that was sent, and that the queues hold nothing else.
func (t *Topic) Verify(ctx context.Context) error {
	ends, err := t.awaitEnds(ctx)
	if err == nil {
		_, err = onLinks(ctx, t.broker, t.queues, func(l *link, queue int) (_ Tally, err error) {
			c := cursor{link: l, topic: t.name, queue: queue}
			for err == nil && c.offset < ends[queue] {
				err = c.pull(t.checkFound)
			}
			return c.tally, err
		})
	}
	if err != nil {
		return fmt.Errorf("read back: %w", err)
	}
	return nil
}

func (t *Topic) awaitEnds(ctx context.Context) ([]int64, error) {
	for deadline := time.Now().Add(indexLag); ; time.Sleep(50 * time.Millisecond) {
		ends, err := t.queueEnds(ctx)
		if err != nil {
			return nil, err
		}
		if err := t.checkEnds(ends); err == nil || time.Now().After(deadline) {
			return ends, err
		}
	}
}

func (t *Topic) queueEnds(ctx context.Context) ([]int64, error) {
	ends := make([]int64, t.queues)
	for queue := range ends {
		resp, err := t.call(ctx, wire.NewRequest(wire.MaxOffset, "topic", t.name, "queueId", strconv.Itoa(queue)))
		if err == nil {
			args := resp.Args()
			ends[queue], err = args.Int64("offset"), args.Err()
		}
		if err != nil {
			return nil, fmt.Errorf("ask for the end of queue %d: %w", queue, err)
		}
	}
	return ends, nil
}
