package produce

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// A tardy client answers each send after a delay, and notes how many it had at once.
type tardy struct {
	delay  time.Duration
	answer error

	mu                       sync.Mutex
	inFlight, most, answered int
}

func (c *tardy) Send(context.Context, []byte) error {
	answer := make(chan error)
	c.take(func(err error) { answer <- err })
	return <-answer
}

func (c *tardy) SendAsync(_ context.Context, _ []byte, done func(error)) error {
	c.take(done)
	return nil
}

func (c *tardy) take(done func(error)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.inFlight++
	c.most = max(c.most, c.inFlight)
	time.AfterFunc(c.delay, func() {
		c.mu.Lock()
		c.inFlight--
		c.answered++
		c.mu.Unlock()
		done(c.answer)
	})
}

func (c *tardy) Close() {}

func TestLoopsKeepTheirNumberInFlightAndCountOnlyAnswers(t *testing.T) {
	for name, loop := range map[string]Loop{"blocking": Blocking(4), "async": Async(4)} {
		synctest.Test(t, func(t *testing.T) {
			c := &tardy{delay: time.Second}
			sent, err := loop(t.Context(), c, 9500*time.Millisecond)
			if err != nil || sent < 40 || sent != c.answered || c.most != 4 {
				t.Errorf("%s counted %d of %d answers, with %d in flight: %v", name, sent, c.answered, c.most, err)
			}
			c.answer = errors.New("refused")
			if _, err := loop(t.Context(), c, time.Minute); !errors.Is(err, c.answer) {
				t.Errorf("%s hid a refusal: %v", name, err)
			}
		})
	}
}

func TestPacedCountsTheWaitBehindSlowAnswers(t *testing.T) {
	const messages, answerTime = 10, 5 * time.Millisecond
	delays, err := Paced(t.Context(), &tardy{delay: answerTime}, 1000, 1, messages*time.Millisecond)
	if err != nil || len(delays) != messages {
		t.Fatalf("got %d delays, %v", len(delays), err)
	}
	for i, delay := range delays {
		// A busy machine can only add to this.
		if least := answerTime + time.Duration(i)*(answerTime-time.Millisecond); delay < least {
			t.Errorf("message %d took %s from when it was due, want at least %s", i, delay, least)
		}
	}
}
