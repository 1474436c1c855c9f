package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/apogee-mq/apogee/bench/internal/load"
	"github.com/apogee-mq/apogee/bench/internal/report"
	"github.com/apogee-mq/apogee/test/testbed"
)

const (
	topicName   = "bench"
	topicQueues = 16
)

// A site owns the folder and the processes of one product in one workload.
type site struct {
	product testbed.Product
	dir     string
	servers []*testbed.Process
	// stopClient ends a client process, if the workload has one.
	stopClient func()
}

// A cluster is a name server, a master and a topic on that master.
type cluster struct {
	nameServer, broker *testbed.Process
	topic              *load.Topic
}

func (s *site) startCluster(ctx context.Context, config testbed.Config) (c cluster, err error) {
	if c.nameServer, err = s.own(s.product.StartNameServer(ctx, s.nextDir(), nil)); err != nil {
		return c, err
	}
	if c.broker, err = s.own(s.product.StartBroker(ctx, s.nextDir(), config, c.nameServer)); err != nil {
		return c, err
	}
	c.topic = load.NewTopic(c.broker.Addr(), topicName, topicQueues)
	return c, c.topic.Create(ctx)
}

// nextDir returns the folder for the next server that the site will own.
func (s *site) nextDir() string { return filepath.Join(s.dir, strconv.Itoa(len(s.servers))) }

// own makes the site freeze, thaw and close a server that was just made.
func (s *site) own(server *testbed.Process, err error) (*testbed.Process, error) {
	if err == nil {
		s.servers = append(s.servers, server)
	}
	return server, err
}

func (s *site) freeze() error { return s.each((*testbed.Process).Pause) }
func (s *site) thaw() error   { return s.each((*testbed.Process).Resume) }

// deaths reports the servers that have exited, with the ends of their logs.
func (s *site) deaths() error { return s.each((*testbed.Process).Err) }

func (s *site) each(do func(*testbed.Process) error) error {
	var all error
	for _, server := range s.servers {
		all = errors.Join(all, do(server))
	}
	return all
}

func (s *site) close() {
	if s.stopClient != nil {
		s.stopClient()
	}
	for _, server := range slices.Backward(s.servers) {
		server.Close()
	}
	s.servers, s.stopClient = nil, nil
}

// fromScratch is the setUp of a cold workload: each run finds the site empty.
func fromScratch(run func(context.Context, *site, time.Duration) ([]report.Reading, error)) func(context.Context, *site) (trial, error) {
	return func(_ context.Context, s *site) (trial, error) {
		return trial{run: func(ctx context.Context, d time.Duration) ([]report.Reading, error) {
			readings, err := run(ctx, s, d)
			if err != nil {
				return nil, err
			}
			s.close()
			return readings, os.RemoveAll(s.dir)
		}}, nil
	}
}
