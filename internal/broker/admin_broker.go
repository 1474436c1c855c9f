package broker

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/magiconair/properties"

	"github.com/apogee-mq/apogee/internal/namesrv"
	"github.com/apogee-mq/apogee/internal/store"
	"github.com/apogee-mq/apogee/internal/wire"
)

const maxSettingsSize = 64 << 10

// brokerAdmin serves operators' requests about the broker itself.
type brokerAdmin struct {
	config    Config
	data      *data
	registrar *namesrv.Registrar
	status    func() wire.BrokerStatus
}

func newBrokerAdmin(h *host, d *data) brokerAdmin {
	return brokerAdmin{h.config, d, h.registrar.Load(), h.status}
}

func (h brokerAdmin) handlers() handlers {
	return handlers{
		wire.GetStatus:          func(s *session, req *wire.Command) error { return s.respond(req, wire.Marshal(h.status())) },
		wire.GetBrokerConfig:    h.get,
		wire.UpdateBrokerConfig: h.update,
	}
}

func (h brokerAdmin) get(s *session, req *wire.Command) error {
	c, role, flush := h.config, "ASYNC_MASTER", "ASYNC_FLUSH"
	if c.Identity.ID != 0 {
		role = "SLAVE"
	} else if c.Replication.Synchronous {
		role = "SYNC_MASTER"
	}
	if c.Store.SyncFlush {
		flush = "SYNC_FLUSH"
	}
	settings := properties.NewProperties()
	settings.DisableExpansion = true
	for key, value := range map[string]any{
		"brokerClusterName": c.Identity.Cluster, "brokerName": c.Identity.Name, "brokerId": c.Identity.ID,
		"brokerRole": role, "flushDiskType": flush, "listenPort": c.Identity.StoreHost.Port(),
		"autoCreateTopicEnable": c.Messaging.AutoCreateTopics, "autoCreateSubscriptionGroup": c.Messaging.AutoCreateGroups,
		"defaultTopicQueueNums": c.Messaging.DefaultTopicQueues, "maxMessageSize": c.Messaging.MaxMessageSize,
		"slaveReadEnable": c.Replication.SlaveRead, "fileReservedTime": int(c.Store.Retention.MaxAge.Hours()),
		wire.KeyNameServers: strings.Join(h.registrar.NameServers(), ";"),
		wire.KeyPermission:  h.data.access.Permission(), wire.KeyDraining: h.data.access.Settings().Draining,
	} {
		settings.MustSet(key, fmt.Sprint(value)) // only expansion can fail
	}
	settings.Sort()
	var text bytes.Buffer
	if _, err := settings.Write(&text, properties.ISO_8859_1); err != nil {
		return err
	}
	return s.respond(req, text.Bytes())
}

// liveSettings are the changes that one request asks for; nil stays as it is.
type liveSettings struct {
	nameServers []string
	permission  *wire.Perm
	draining    *bool
}

// update makes all of the changes, or none.
func (h brokerAdmin) update(s *session, req *wire.Command) error {
	asked, err := h.parse(req.Body)
	if err != nil {
		return wire.Errorf(wire.BadParameter, "nothing was changed: %v", err)
	}
	var end int64
	if asked.permission != nil || asked.draining != nil {
		end, err = h.data.store.Update(func(tx *store.Tx) error { return h.data.access.Change(tx, asked.permission, asked.draining) })
		if h.data.store.Flush(); err != nil {
			return err
		}
	}
	if asked.nameServers != nil {
		h.registrar.SetNameServers(asked.nameServers)
	}
	h.config.Logger.Info("an operator has changed settings", "peer", s.conn.RemoteAddr(), "settings", string(req.Body))
	routeWaiter{h.registrar}.respond(s, req, end)
	return nil
}

func (h brokerAdmin) parse(body []byte) (asked liveSettings, err error) {
	if len(body) > maxSettingsSize {
		return asked, fmt.Errorf("the settings have %d bytes; the limit is %d", len(body), maxSettingsSize)
	}
	settings, err := (&properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}).LoadBytes(body)
	if err != nil || settings.Len() == 0 {
		return asked, cmp.Or(err, errors.New("the request has no key=value line"))
	}
	for key, value := range settings.Map() {
		switch value = strings.TrimSpace(value); key {
		case wire.KeyNameServers:
			if asked.nameServers, err = h.config.ParseNameServers(value); err == nil && len(asked.nameServers) == 0 {
				err = errors.New("name at least one")
			}
		case wire.KeyPermission:
			var n uint64
			if n, err = strconv.ParseUint(value, 10, 3); err != nil {
				err = errors.New("use 6 (read and write), 4 (read), 2 (write) or 0")
			}
			asked.permission = new(wire.Perm(n))
		case wire.KeyDraining:
			var on bool
			if on, err = strconv.ParseBool(value); err != nil {
				err = errors.New("use true or false")
			}
			asked.draining = &on
		default:
			err = fmt.Errorf("a running broker can change only %s, %s and %s; edit the config file and restart",
				wire.KeyNameServers, wire.KeyPermission, wire.KeyDraining)
			value = "" // which may be a secret
		}
		if err != nil {
			return asked, fmt.Errorf("%.80q %.80q: %w", key, value, err)
		}
	}
	return asked, nil
}
