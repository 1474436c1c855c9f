package config

import (
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"time"
)

// Broker is everything that a broker is told at its start.
type Broker struct {
	Identity  Identity
	Network   Network
	Storage   Storage
	Messaging Messaging

	Replication Replication
	Permission  int // 4 allows pulls and 2 sends
}

// Identity places a broker in a cluster.
type Identity struct {
	Cluster string
	Name    string // shared by the replicas of one group
	ID      int64  // 0 is the master
}

// Network says where a broker listens and whom it tells.
type Network struct {
	BindAddress      string
	ListenPort       int      // 0 picks a free port
	AdvertisedHost   string   // an address or an unresolved host name; empty if not set
	NameServers      []string // host:port each
	RegisterInterval time.Duration
	IdleTimeout      time.Duration // 0 never closes a silent connection
}

// Storage says where messages are kept, how safely and for how long.
type Storage struct {
	Dir                string
	LogDir             string // empty means under Dir
	SegmentSize        int64
	SyncFlush          bool
	FlushInterval      time.Duration
	FlushTimeout       time.Duration
	Retention          time.Duration
	DeleteHours        []int // hours of the day, ascending
	MaxDiskUsedPercent int   // above it, segments that every group has read go early
	FullDiskPercent    int   // above it, sends are refused
	DeleteUnread       bool  // a filling disk may take unread segments too
	CleanInterval      time.Duration
}

// Messaging holds the rules that producers and consumers meet.
type Messaging struct {
	MaxMessageSize     int
	AutoCreateTopics   bool
	AutoCreateGroups   bool
	DefaultTopicQueues int
	DelayLevels        []time.Duration // level 1 first
	ClientTimeout      time.Duration
	MaxTimerDelay      time.Duration
	Recall             bool
	SQL                bool
	Trace              bool
	TraceTopic         string
	Transactions       Transactions
}

// Transactions says how producers are asked about those that they leave undecided.
type Transactions struct {
	Timeout   time.Duration // before the first check
	Interval  time.Duration // between checks
	MaxChecks int
}

const (
	// largestMessage leaves room for headers and properties in a frame of 16 MiB.
	largestMessage = 15 << 20
	// longestRetention, in hours, stands for "for ever" and still fits a time.Duration.
	longestRetention = 100 * 365 * 24
	// longestTimer, in seconds, is a leap year.
	longestTimer = 366 * 24 * 3600
)

// DefaultBroker returns the config of a broker with no file, environment or flags.
// Storage.Dir is empty if the user has no home folder.
func DefaultBroker() Broker {
	const s, m, h = time.Second, time.Minute, time.Hour
	dir, _ := expandHome("~/store") // LoadBroker reports it, if no folder is set either
	return Broker{
		Identity: Identity{Cluster: "DefaultCluster", Name: defaultBrokerName()},
		Network:  Network{BindAddress: "0.0.0.0", ListenPort: 10911, RegisterInterval: 30 * s, IdleTimeout: 120 * s},
		Storage: Storage{
			Dir:                dir,
			SegmentSize:        1 << 30,
			FlushInterval:      500 * time.Millisecond,
			FlushTimeout:       2 * s, // clients give up after 3 s, and should hear why
			Retention:          72 * h,
			DeleteHours:        []int{4},
			MaxDiskUsedPercent: 75,
			FullDiskPercent:    90,
			CleanInterval:      10 * s,
		},
		Messaging: Messaging{
			MaxMessageSize:     4 << 20,
			AutoCreateTopics:   true,
			AutoCreateGroups:   true,
			DefaultTopicQueues: 8,
			DelayLevels: []time.Duration{
				s, 5 * s, 10 * s, 30 * s, m, 2 * m, 3 * m, 4 * m, 5 * m, 6 * m, 7 * m, 8 * m, 9 * m, 10 * m, 20 * m, 30 * m, h, 2 * h,
			},
			ClientTimeout: 120 * s,
			MaxTimerDelay: longestTimer * s,
			Recall:        true,
			SQL:           true,
			TraceTopic:    "RMQ_SYS_TRACE_TOPIC",
			Transactions:  Transactions{Timeout: 6 * s, Interval: 30 * s, MaxChecks: 15},
		},
		Replication: Replication{MinInSync: 2, SlaveReadLagPercent: 40},
		Permission:  6,
	}
}

func defaultBrokerName() string {
	if host, err := os.Hostname(); err == nil && validName.MatchString(host) {
		return host
	}
	return "DEFAULT_BROKER"
}

// LoadBroker reads a broker's config. The error lists every bad value, one a line.
func LoadBroker(src Sources) (Broker, Report, error) {
	file, err := readFile(src.File)
	if err != nil {
		return Broker{}, Report{}, err
	}
	return loadBroker(file, src)
}

func loadBroker(file []entry, src Sources) (Broker, Report, error) {
	c := newBrokerDraft()
	report, err := resolve(RoleBroker, c.keys(), file, src)
	if err != nil {
		return Broker{}, report, err
	}
	if err := c.settleReplication(&report); err != nil {
		return Broker{}, report, err
	}
	report.updateDefaults(c.keys())
	if c.Storage.Dir == "" {
		return Broker{}, report, errors.New("there is no home folder for the default ~/store; set storePathRootDir")
	}
	if filling, full := c.Storage.MaxDiskUsedPercent, c.Storage.FullDiskPercent; filling > full {
		report.Warnings = append(report.Warnings, fmt.Sprintf(
			"diskMaxUsedSpaceRatio (%d) is above diskSpaceWarningLevelRatio (%d), where sends are refused; raise the second to use more of the disk",
			filling, full))
	}
	return c.Broker, report, nil
}

// keys binds each of a broker's keys to its field of c.
func (c *brokerDraft) keys() []key {
	id, net, store, msg := &c.Identity, &c.Network, &c.Storage, &c.Messaging
	return slices.Concat([]key{
		{name: "brokerClusterName", value: routeName(&id.Cluster)},
		{name: "brokerName", value: routeName(&id.Name)},

		{name: "bindAddress", value: host(&net.BindAddress)},
		{name: "listenPort", value: integer(&net.ListenPort, 0, math.MaxUint16)},
		{name: "brokerIP1", value: advertisedHost(&net.AdvertisedHost)},
		{name: "namesrvAddr", value: addresses(&net.NameServers)},
		{name: "registerNameServerPeriod", value: loweredTo(60_000, milliseconds(&net.RegisterInterval, 100, 60_000))},
		{name: "serverChannelMaxIdleTimeSeconds", value: seconds(&net.IdleTimeout, 0, math.MaxInt32)},

		{name: "storePathRootDir", value: folder(&store.Dir)},
		{name: "storePathCommitLog", value: optional(folder(&store.LogDir))},
		{name: "mappedFileSizeCommitLog", alias: "mapedFileSizeCommitLog", value: byteCount(&store.SegmentSize, 64<<10, math.MaxInt32)},
		{name: "flushDiskType", value: either(&store.SyncFlush, "ASYNC_FLUSH", "SYNC_FLUSH")},
		{name: "flushIntervalCommitLog", value: milliseconds(&store.FlushInterval, 1, math.MaxInt32)},
		{name: "syncFlushTimeout", value: milliseconds(&store.FlushTimeout, 1, math.MaxInt32)},
		{name: "fileReservedTime", value: loweredTo(longestRetention, hours(&store.Retention, 0, longestRetention))},
		{name: "deleteWhen", value: hoursOfDay(&store.DeleteHours)},
		{name: "diskMaxUsedSpaceRatio", value: percent(&store.MaxDiskUsedPercent)},
		{name: "diskSpaceWarningLevelRatio", value: percent(&store.FullDiskPercent)},
		{name: "cleanFileForciblyEnable", value: boolean(&store.DeleteUnread)},
		{name: "cleanResourceInterval", value: milliseconds(&store.CleanInterval, 10, math.MaxInt32)},

		{name: "maxMessageSize", value: loweredTo(largestMessage, byteCount(&msg.MaxMessageSize, 1, largestMessage))},
		{name: "autoCreateTopicEnable", value: boolean(&msg.AutoCreateTopics)},
		{name: "autoCreateSubscriptionGroup", value: boolean(&msg.AutoCreateGroups)},
		{name: "defaultTopicQueueNums", value: integer(&msg.DefaultTopicQueues, 1, 65536)},
		{name: "messageDelayLevel", value: delays(&msg.DelayLevels)},
		{name: "channelExpiredTimeout", value: milliseconds(&msg.ClientTimeout, 100, math.MaxInt32)},
		{name: "timerMaxDelaySec", value: loweredTo(longestTimer, seconds(&msg.MaxTimerDelay, 1, longestTimer))},
		{name: "recallMessageEnable", value: boolean(&msg.Recall)},
		{name: "enablePropertyFilter", value: boolean(&msg.SQL)},
		{name: "traceTopicEnable", value: boolean(&msg.Trace)},
		{name: "msgTraceTopicName", value: routeName(&msg.TraceTopic)},
		{name: "transactionTimeOut", value: milliseconds(&msg.Transactions.Timeout, 0, math.MaxInt32)},
		{name: "transactionCheckInterval", value: milliseconds(&msg.Transactions.Interval, 1, math.MaxInt32)},
		{name: "transactionCheckMax", value: integer(&msg.Transactions.MaxChecks, 1, math.MaxInt32)},
		// The bits 1 (inherit) and 8 (priority) close nothing.
		{name: "brokerPermission", value: integer(&c.Permission, 0, 15), off: words("6", "7", "14", "15")},
	}, c.replicationKeys(), c.failoverKeys(), brokerGuards(), sharedGuards())
}
