package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/apogee-mq/apogee/internal/broker/offset"
	"github.com/apogee-mq/apogee/internal/message"
	"github.com/apogee-mq/apogee/internal/store"
	"github.com/apogee-mq/apogee/internal/wire"
)

func storeDumpCommand() *cobra.Command {
	d := dump{topicNames: map[store.TopicID]string{}}
	cmd := &cobra.Command{
		Use:   "dump DIR",
		Short: "Print the entries of a store's log",
		Long: `Print the log of the store in DIR, a stopped broker's storePathRootDir or a copy of it,
an entry on a line. With --json each line has a message's properties and its whole body.
The command changes no file. It goes on behind damage, and then exits with 1.

The kinds of entry are:
` + paragraph("  ", strings.Join(store.KindNames(), ", ")),
		Example: `  apogee store dump /var/lib/apogee/broker-a --limit 20
  apogee store dump /var/lib/apogee/broker-a --topic orders --json > orders.jsonl
  apogee store dump /var/lib/apogee/broker-a --kind topic,drop-topic,epoch`,
	}
	flags := cmd.Flags()
	flags.StringVar(&d.topic, "topic", "", "only the messages of this `topic`")
	flags.StringSliceVar(&d.kinds, "kind", nil, "only entries of these `kinds`")
	flags.Int64Var(&d.from, "from", 0, "begin at this `position` of the log")
	flags.Func("limit", "stop after `N` entries", setCount(&d.limit))
	flags.BoolVar(&d.asJSON, "json", false, "print JSON Lines")
	_ = cmd.RegisterFlagCompletionFunc("kind", cobra.FixedCompletions(store.KindNames(), cobra.ShellCompDirectiveNoFileComp))
	return runWithStore(cmd, func(ctx context.Context, opened *store.Offline) error {
		for _, kind := range d.kinds {
			if !slices.Contains(store.KindNames(), kind) {
				return fmt.Errorf("there is no kind %q; use %s", kind, strings.Join(store.KindNames(), ", "))
			}
		}
		return d.run(ctx, opened, cmd.OutOrStdout(), cmd.ErrOrStderr())
	})
}

// dump is one run of the dump command. It holds one entry at a time.
type dump struct {
	topic  string
	kinds  []string
	from   int64
	limit  int
	asJSON bool

	printed    int
	topicNames map[store.TopicID]string // as far as the log has told
}

type dumpedEntry struct {
	Position int64          `json:"position"`
	Size     int64          `json:"size"`
	Kind     string         `json:"kind"`
	Detail   string         `json:"detail,omitempty"`
	Message  *dumpedMessage `json:"message,omitempty"`
}

type dumpedMessage struct {
	ID         string            `json:"id,omitempty"`
	Topic      string            `json:"topic"`
	Queue      int32             `json:"queue"`
	Offset     *int64            `json:"offset,omitempty"` // unless it is in no queue
	Due        time.Time         `json:"due,omitzero"`
	Retries    int32             `json:"retries,omitempty"`
	BornAt     time.Time         `json:"bornAt"`
	StoredAt   time.Time         `json:"storedAt"`
	Properties map[string]string `json:"properties"`
	Text       string            `json:"body,omitempty"`
	Binary     []byte            `json:"bodyBase64,omitempty"`
	BodyError  string            `json:"bodyError,omitempty"`
}

var errDumpedEnough = errors.New("the limit is reached")

func (d *dump) run(ctx context.Context, opened *store.Offline, stdout, stderr io.Writer) error {
	const format = "%-14v %-12s %s\n"
	out := bufio.NewWriter(stdout)
	if !d.asJSON {
		fmt.Fprintf(out, format, "POSITION", "KIND", "DETAIL")
	}
	var damaged error
	_, err := opened.Walk(d.from, func(e store.Entry) (err error) {
		dumped, wanted := d.describe(e)
		switch {
		case !wanted:
			return ctx.Err()
		case d.asJSON:
			err = printJSON(out, dumped, "")
		default:
			_, err = fmt.Fprintf(out, format, dumped.Position, dumped.Kind, dumped.line())
		}
		if d.printed++; err == nil && d.printed == d.limit {
			return errDumpedEnough
		}
		return cmp.Or(err, ctx.Err())
	}, func(r store.Range) {
		damaged = errReported
		fmt.Fprintf(stderr, "apogee: the positions %s are damaged, and left out\n", r)
	})
	if errors.Is(err, errDumpedEnough) {
		err = nil
	}
	return cmp.Or(out.Flush(), err, damaged)
}

func (d *dump) describe(e store.Entry) (dumped dumpedEntry, wanted bool) {
	dumped = dumpedEntry{Position: e.Position, Size: e.End() - e.Position, Kind: store.KindName(e.Kind)}
	wanted = len(d.kinds) == 0 || slices.Contains(d.kinds, dumped.Kind)
	stored, isMessage := store.Unpack(e)
	if !isMessage {
		dumped.Detail = d.detail(e)
		return dumped, wanted && d.topic == ""
	}
	var r message.Record
	if _, err := r.Decode(stored.Record); err != nil {
		dumped.Detail = err.Error()
		return dumped, wanted
	}
	if _, known := d.topicNames[stored.Topic]; !known {
		d.topicNames[stored.Topic] = string(r.Topic)
	}
	if !wanted || d.topic != "" && d.topic != string(r.Topic) {
		return dumped, false
	}
	dumped.Message = dumpMessage(&r)
	if store.InQueue(e) {
		dumped.Message.Offset = &r.QueueOffset
	} else if e.Kind == store.KindHeld || e.Kind == store.KindCarried {
		dumped.Message.Due = time.UnixMilli(stored.Timer.Due)
	}
	return dumped, true
}

func dumpMessage(r *message.Record) *dumpedMessage {
	m := &dumpedMessage{
		ID: string(r.Properties.Get(message.PropUniqueKey)), Topic: string(r.Topic), Queue: r.QueueID, Retries: r.ReconsumeTimes,
		BornAt: time.UnixMilli(r.BornTime), StoredAt: time.UnixMilli(r.StoreTime), Properties: map[string]string{},
	}
	for name, value := range r.Properties.All() {
		m.Properties[string(name)] = string(value)
	}
	var err error
	if m.Binary, err = message.Decompress(r.Body, r.SysFlag); err != nil {
		m.Binary, m.BodyError = r.Body, err.Error()
	}
	if utf8.Valid(m.Binary) {
		m.Text, m.Binary = string(m.Binary), nil
	}
	return m
}

func (d *dump) detail(e store.Entry) string {
	switch e.Kind {
	case store.KindTopic:
		var config wire.TopicConfig
		id, encoded := store.CutTopicID(e.Payload)
		if wire.Unmarshal(encoded, &config) == nil {
			d.topicNames[id] = config.Name
		}
		return string(encoded)
	case store.KindDropTopic:
		id, _ := store.CutTopicID(e.Payload)
		return d.topicName(id)
	case store.KindOffsets:
		return offset.Describe(e.Payload, d.topicName)
	case store.KindGroup, store.KindDropGroup, store.KindAccess:
		return string(e.Payload)
	}
	return store.DescribeOwn(e)
}

func (d *dump) topicName(id store.TopicID) string {
	return cmp.Or(d.topicNames[id], fmt.Sprint("#", id))
}

func (e dumpedEntry) line() string {
	m := e.Message
	if m == nil {
		return cmp.Or(printable(e.Detail), formatBytes(e.Size))
	}
	place := fmt.Sprintf("%s/%d", m.Topic, m.Queue)
	if m.Offset != nil {
		place += fmt.Sprint("@", *m.Offset)
	}
	if !m.Due.IsZero() {
		place += " due " + formatTime(m.Due)
	}
	return printable(fmt.Sprintf("%s %s %s ", formatTime(m.StoredAt), place, cmp.Or(m.ID, "-"))) + preview(m.Text) + preview(m.Binary)
}
