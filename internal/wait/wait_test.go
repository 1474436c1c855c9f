package wait

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestSleepEndsWithWhatComesFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		wake := make(chan struct{}, 1)
		Poke(wake)
		Poke(wake) // neither blocks nor counts twice
		start := time.Now()
		for _, step := range []struct {
			sleep, elapsed time.Duration
			live           bool
		}{{time.Hour, 0, true}, {time.Second, time.Second, true}, {time.Hour, time.Minute, false}} {
			if live := SleepOr(ctx, step.sleep, wake); live != step.live || time.Since(start) != step.elapsed {
				t.Fatalf("live = %v after %v, want %+v", live, time.Since(start), step)
			}
		}
	})
}

func TestSignalWakesOnlyThoseThatWait(t *testing.T) {
	var s Signal
	s.Raise()
	first, second := s.Next(), s.Next()
	s.Raise()
	<-first
	<-second
	select {
	case <-s.Next():
		t.Fatal("a later waiter was woken")
	default:
	}
}
