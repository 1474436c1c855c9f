package monitor

import "github.com/prometheus/client_golang/prometheus"

// NameServer returns a name server's metrics.
func NameServer(counts func() (brokers, groups, topics int)) prometheus.Collector {
	return &collector{fill: func(s scrape) {
		brokers, groups, topics := counts()
		s.gauge("apogee_namesrv_brokers", "Brokers that are registered here.")(float64(brokers))
		s.gauge("apogee_namesrv_broker_groups", "The groups of those brokers.")(float64(groups))
		s.gauge("apogee_namesrv_topics", "Topics that they have.")(float64(topics))
	}}
}
