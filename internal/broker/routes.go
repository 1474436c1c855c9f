package broker

import (
	"context"
	"time"

	"github.com/apogee-mq/apogee/internal/namesrv"
)

// maxRouteWait leaves a client, which waits 3 s, time to hear our answer.
const maxRouteWait = time.Second

// routeWaiter delays an answer until the name servers know the topics that the
// request created, since the client's next step is to look them up.
type routeWaiter struct{ registrar *namesrv.Registrar }

func (r routeWaiter) then(s *session, answer func()) {
	s.shared.workers.running.Go(func() {
		ctx, cancel := context.WithTimeout(context.Background(), maxRouteWait)
		defer cancel()
		_ = r.registrar.Await(ctx) // a slow name server catches up by itself
		answer()
	})
}
