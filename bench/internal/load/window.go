package load

import "fmt"

// A window tracks the sends in flight on one connection. Each holds a slot, and
// its opaque is slot × queues + queue, so a fixed set of frames serves for ever.
type window struct {
	frames []sendFrame // by opaque
	ids    []uint64    // by opaque; 0 when not in flight
	free   []int       // slots
	queues int
	queue  int // of the next send
}

func (t *Topic) newWindow(slots, firstQueue int, next func() form) *window {
	w := &window{ids: make([]uint64, slots*t.queues), queues: t.queues, queue: firstQueue % t.queues}
	for slot := range slots {
		w.free = append(w.free, slot)
		for queue := range t.queues {
			w.frames = append(w.frames, t.newSendFrame(queue, int32(len(w.frames)), next()))
		}
	}
	return w
}

func (w *window) appendSend(dst []byte, id uint64) []byte {
	last := len(w.free) - 1
	opaque := w.free[last]*w.queues + w.queue
	w.free, w.queue = w.free[:last], (w.queue+1)%w.queues
	w.ids[opaque] = id
	return w.frames[opaque].appendWith(dst, id)
}

// release frees a send's slot, and returns its Ack short of the offset.
func (w *window) release(opaque int32) (Ack, error) {
	i := int(opaque)
	if i < 0 || i >= len(w.ids) || w.ids[i] == 0 {
		return Ack{}, fmt.Errorf("got a reply with opaque %d, which no send in flight has", opaque)
	}
	ack := Ack{ID: w.ids[i], Queue: i % w.queues}
	w.ids[i], w.free = 0, append(w.free, i/w.queues)
	return ack, nil
}
