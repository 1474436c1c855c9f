package journal

import (
	"bytes"
	"testing"

	"pgregory.net/rapid"
)

func TestAnEntryDecodesOnlyWholeAndInItsPlace(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		salt := Salt(rapid.Uint64().Draw(t, "salt"))
		e := Entry{rapid.Int64Range(0, 1<<50).Draw(t, "position"), Kind(rapid.Byte().Draw(t, "kind")), rapid.SliceOf(rapid.Byte()).Draw(t, "payload")}
		raw := salt.Append(nil, e)
		if got, ok := salt.Decode(e.Position, append(raw, "next"...)); !ok || got.Kind != e.Kind || !bytes.Equal(got.Payload, e.Payload) {
			t.Fatalf("got %v, %t", got, ok)
		}
		refuse := func(what string, s Salt, position int64, raw []byte) {
			if _, ok := s.Decode(position, raw); ok {
				t.Fatalf("took an entry %s", what)
			}
		}
		refuse("of another log", salt+1, e.Position, raw)
		refuse("from elsewhere", salt, e.Position+rapid.Int64Min(1).Draw(t, "shift"), raw)
		at := rapid.IntRange(0, len(raw)-1).Draw(t, "at")
		refuse("that is cut", salt, e.Position, raw[:at])
		raw[at] ^= 1 << rapid.IntRange(0, 7).Draw(t, "bit")
		refuse("with a flipped bit", salt, e.Position, raw)
	})
}

func FuzzDecode(f *testing.F) {
	const salt Salt = 7
	f.Add(int64(0), make([]byte, 2*EnvelopeSize))
	f.Add(int64(99), salt.Append(nil, Entry{99, KindRoll, []byte("payload")}))
	f.Fuzz(func(t *testing.T, position int64, raw []byte) {
		if e, ok := salt.Decode(position, raw); ok && !bytes.HasPrefix(raw, salt.Append(nil, e)) {
			t.Fatalf("%x decodes to %v, which encodes otherwise", raw, e)
		}
	})
}
