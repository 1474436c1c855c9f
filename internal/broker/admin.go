package broker

import (
	"context"
	"maps"
	"time"

	"github.com/apogee-mq/apogee/internal/broker/group"
	"github.com/apogee-mq/apogee/internal/wire"
)

// toolHandlers serves the requests that only operators' tools make. The work that
// they start ends with ctx.
func toolHandlers(_ context.Context, c Config, d *data, members *group.Members, routes routeWaiter, _ func() wire.BrokerStatus) handlers {
	all := handlers{}
	for _, family := range []handlers{
		topicAdmin{c.Identity.Name, d, routes}.handlers(),
		groupAdmin{d, members}.handlers(),
		statsAdmin{c.Identity, d}.handlers(),
		(&runtimeAdmin{config: c, data: d, started: time.Now()}).handlers(),
	} {
		maps.Copy(all, family)
	}
	return all
}
