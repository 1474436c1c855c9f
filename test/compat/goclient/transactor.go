//go:build compat

package main

import (
	"context"
	"fmt"
	"sync"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/apogee-mq/apogee/test/compat/driver"
)

var outcomes = map[driver.Outcome]primitive.LocalTransactionState{
	driver.Commit:   primitive.CommitMessageState,
	driver.Rollback: primitive.RollbackMessageState,
	driver.Unknown:  primitive.UnkonwnState,
}

// A transactor is a producer whose local transactions run until they are told
// their outcome.
type transactor struct {
	rocketmq.TransactionProducer
	report func([]*primitive.MessageExt)

	mu          sync.Mutex
	byMessage   map[*primitive.Message]transaction
	byID        map[string]transaction
	checkAnswer driver.Outcome
}

// A transaction holds the stages of one call to SendMessageInTransaction.
type transaction struct {
	begun   chan string
	decided chan driver.Outcome
	ended   chan error
}

func openTransactor(name string, options driver.Options, report func([]*primitive.MessageExt)) (client, error) {
	settings, err := producerSettings(name, options)
	if err != nil {
		return nil, err
	}
	t := &transactor{
		report:      report,
		byMessage:   map[*primitive.Message]transaction{},
		byID:        map[string]transaction{},
		checkAnswer: driver.Unknown,
	}
	if t.TransactionProducer, err = rocketmq.NewTransactionProducer(t, settings...); err != nil {
		return nil, err
	}
	return t, t.Start()
}

func (t *transactor) serve(request driver.Request) (driver.Reply, error) {
	switch request.Op {
	case "begin":
		return t.begin(stockMessages(request)[0])
	case "decide":
		return driver.Reply{}, t.decide(request.Key, request.Outcome)
	case "answerChecks":
		t.mu.Lock()
		defer t.mu.Unlock()
		t.checkAnswer = request.Outcome
		return driver.Reply{}, nil
	}
	return unsupported(request)
}

func (t *transactor) begin(message *primitive.Message) (driver.Reply, error) {
	tx := transaction{make(chan string), make(chan driver.Outcome), make(chan error, 1)}
	t.mu.Lock()
	t.byMessage[message] = tx
	t.mu.Unlock()
	go func() {
		result, err := t.SendMessageInTransaction(context.Background(), message)
		if err == nil && result.Status != primitive.SendOK {
			err = fmt.Errorf("the half message got %s", sendStatuses[result.Status])
		}
		tx.ended <- err
	}()
	select {
	case id := <-tx.begun:
		return driver.Reply{UniqueID: id}, nil
	case err := <-tx.ended:
		return driver.Reply{}, err
	}
}

func (t *transactor) decide(id string, outcome driver.Outcome) error {
	t.mu.Lock()
	tx, ok := t.byID[id]
	delete(t.byID, id)
	t.mu.Unlock()
	if !ok {
		return fmt.Errorf("transaction %s is not running", id)
	}
	tx.decided <- outcome
	return <-tx.ended
}

func (t *transactor) ExecuteLocalTransaction(message *primitive.Message) primitive.LocalTransactionState {
	t.mu.Lock()
	tx := t.byMessage[message]
	t.byID[message.TransactionId] = tx
	t.mu.Unlock()
	tx.begun <- message.TransactionId
	return outcomes[<-tx.decided]
}

func (t *transactor) CheckLocalTransaction(message *primitive.MessageExt) primitive.LocalTransactionState {
	t.mu.Lock()
	answer := t.checkAnswer
	t.mu.Unlock()
	t.report([]*primitive.MessageExt{message})
	return outcomes[answer]
}
