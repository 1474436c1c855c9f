package replica

import (
	"github.com/apogee-mq/apogee/internal/store"
)

// exchangeRepairs lets each side of a new link mend the other's damage, the slave
// sending first. Only the part that both logs share can be mended.
func exchangeRepairs(l *link, st *store.Store, own, other store.Summary, isSlave bool) error {
	shared := store.Range{From: max(own.Start, other.Start), To: common(own, other)}
	steps := []func() error{
		func() error { return receiveRepairs(l, st, shared) },
		func() error { return sendRepairs(l, st, shared, other.Damaged) },
	}
	if isSlave {
		steps[0], steps[1] = steps[1], steps[0]
	}
	l.timeout = slowStepTimeout
	if err := steps[0](); err != nil {
		return err
	}
	return steps[1]()
}

func sendRepairs(l *link, st *store.Store, shared store.Range, damaged []store.Range) error {
	for _, r := range damaged {
		span := store.Range{From: max(r.From, shared.From), To: min(r.To, shared.To)}
		err := st.Intact(span, pieceSize, func(position int64, run []byte) error {
			return l.send(frame{kind: kindPatch, position: position}, run)
		})
		if err != nil {
			return err
		}
	}
	return l.send(frame{kind: kindEnd}, nil)
}

func receiveRepairs(l *link, st *store.Store, shared store.Range) error {
	for {
		f, run, err := l.receive(nil, kindPatch, kindEnd)
		if err != nil || f.kind == kindEnd {
			return err
		}
		if f.position >= shared.From && f.position+int64(len(run)) <= shared.To {
			if err := st.Repair(f.position, run); err != nil {
				return err
			}
		}
	}
}
