package wire

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
)

// Java peers write bodies with fastjson, which leaves map keys that are not
// strings unquoted: {0:"host:port"} and {{"topic":...}:5}. No standard library
// reads or writes that, so this file bridges it to encoding/json.

// maxBodyDepth bounds a body's nesting; real ones stay under ten.
const maxBodyDepth = 64

// Marshal encodes a body as JSON without white space, which the stock Go client
// cannot read in a route. v must be one of this package's body types, or as
// plain as they are.
func Marshal(v any) []byte {
	body, err := json.Marshal(v)
	if err != nil {
		panic(fmt.Sprintf("wire: %T is not a body: %v", v, err))
	}
	return body
}

// Unmarshal decodes a body written by any peer.
func Unmarshal(body []byte, v any) error {
	strict, err := quoteKeys(body)
	if err == nil {
		err = json.Unmarshal(strict, v)
	}
	if err != nil {
		return Errorf(SystemError, "malformed JSON body: %v", err)
	}
	return nil
}

// quoteKeys turns each unquoted key into a string that holds its text.
func quoteKeys(body []byte) ([]byte, error) {
	var (
		out     []byte
		copied  int    // body[:copied] is in out
		open    []byte // the brackets that enclose the position
		keyNext bool
		keyAt   = -1 // where the unquoted key that we are in began
		keyIn   int  // len(open) there
	)
	for at := 0; at < len(body); at++ {
		b := body[at]
		if b <= ' ' {
			continue
		}
		if keyNext && keyAt < 0 && b != '"' && b != '}' {
			keyAt, keyIn = at, len(open)
		}
		keyNext = false
		switch b {
		case '"':
			at = closingQuote(body, at)
		case '{', '[':
			if open = append(open, b); len(open) > maxBodyDepth {
				return nil, fmt.Errorf("nested deeper than %d levels", maxBodyDepth)
			}
			keyNext = b == '{'
		case '}', ']':
			open = open[:max(len(open)-1, 0)]
		case ',':
			keyNext = len(open) > 0 && open[len(open)-1] == '{'
		case ':':
			if keyAt >= 0 && len(open) == keyIn {
				out = appendQuoted(append(out, body[copied:keyAt]...), bytes.TrimSpace(body[keyAt:at]))
				copied, keyAt = at, -1
			}
		}
	}
	if out == nil {
		return body, nil
	}
	return append(out, body[copied:]...), nil
}

func closingQuote(body []byte, at int) int {
	for at++; at < len(body) && body[at] != '"'; at++ {
		if body[at] == '\\' {
			at++
		}
	}
	return at
}

// Queue names one queue of a topic on one broker group.
type Queue struct {
	BrokerName string `json:"brokerName"`
	ID         int32  `json:"queueId"`
	Topic      string `json:"topic"`
}

// Compare orders queues as stock clients do: by topic, broker name and id.
func (q Queue) Compare(other Queue) int {
	return cmp.Or(cmp.Compare(q.Topic, other.Topic), cmp.Compare(q.BrokerName, other.BrokerName), cmp.Compare(q.ID, other.ID))
}

// MarshalOffsetTable encodes {"offsetTable":{QUEUE:value,...}}, with the bare
// object keys that clients insist on.
func MarshalOffsetTable[V any](table map[Queue]V) []byte {
	return append(appendByQueue([]byte(`{"offsetTable":`), table), '}')
}

func appendByQueue[V any](body []byte, table map[Queue]V) []byte {
	body = append(body, '{')
	for i, queue := range slices.SortedFunc(maps.Keys(table), Queue.Compare) {
		if i > 0 {
			body = append(body, ',')
		}
		body = append(append(body, Marshal(queue)...), ':')
		body = append(body, Marshal(table[queue])...)
	}
	return append(body, '}')
}

// UnmarshalOffsetTable decodes the offsetTable member of a body.
func UnmarshalOffsetTable[V any](body []byte) (map[Queue]V, error) {
	var decoded struct {
		Table map[string]V `json:"offsetTable"`
	}
	if err := Unmarshal(body, &decoded); err != nil {
		return nil, err
	}
	return byQueue(decoded.Table)
}

// byQueue decodes the keys that Unmarshal has left as text.
func byQueue[V any](byText map[string]V) (map[Queue]V, error) {
	table := make(map[Queue]V, len(byText))
	for key, value := range byText {
		var queue Queue
		if err := Unmarshal([]byte(key), &queue); err != nil {
			return nil, err
		}
		table[queue] = value
	}
	return table, nil
}
