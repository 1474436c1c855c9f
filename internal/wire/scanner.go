package wire

import (
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// scanner walks JSON text, unescaping strings in place. After a failure it
// stands at the end of the text, so every loop over it stops.
type scanner struct {
	text   []byte
	at     int
	failed bool
}

func (s *scanner) fail() { s.failed, s.at = true, len(s.text) }

// peek returns the next byte that is not white space, or 0 at the end.
func (s *scanner) peek() byte {
	for ; s.at < len(s.text); s.at++ {
		if b := s.text[s.at]; b > ' ' {
			return b
		}
	}
	return 0
}

func (s *scanner) accept(b byte) bool {
	if s.peek() != b {
		return false
	}
	s.at++
	return true
}

func (s *scanner) expect(b byte) {
	if !s.accept(b) {
		s.fail()
	}
}

// openObject enters an object and reports whether it has a member.
func (s *scanner) openObject() bool {
	s.expect('{')
	return !s.accept('}') && !s.failed
}

// nextMember reports whether another member follows, or else leaves the object.
func (s *scanner) nextMember() bool {
	if s.accept(',') {
		return true
	}
	s.expect('}')
	return false
}

func (s *scanner) key() span {
	s.expect('"')
	key := s.restOfString()
	s.expect(':')
	return key
}

func (s *scanner) null() bool {
	if s.peek() != 'n' || len(s.text)-s.at < 4 || string(s.text[s.at:s.at+4]) != "null" {
		return false
	}
	s.at += 4
	return true
}

// scalar returns the text of a string, number or boolean.
func (s *scanner) scalar() span {
	if s.accept('"') {
		return s.restOfString()
	}
	from := s.at
	for s.at < len(s.text) && isBare(s.text[s.at]) {
		s.at++
	}
	if s.at == from {
		s.fail()
	}
	return span{int32(from), int32(s.at)}
}

func isBare(b byte) bool {
	return '0' <= b && b <= '9' || 'a' <= b && b <= 'z' || b == '-' || b == '+' || b == '.' || b == 'E'
}

func (s *scanner) int32() int32 {
	text := s.scalar()
	n, ok := parseInt(s.text[text.from:text.to], 32)
	if !ok {
		s.fail()
	}
	return int32(n)
}

// skipValue passes over a value of any depth without recursing.
func (s *scanner) skipValue() {
	for depth := 0; ; {
		switch s.peek() {
		case '{', '[':
			depth++
			s.at++
		case '}', ']':
			depth--
			s.at++
		case ',', ':':
			s.at++
		default:
			s.scalar()
		}
		if depth <= 0 || s.failed {
			return
		}
	}
}

// restOfString reads up to the closing quote. No escape is shorter than what it
// stands for, so the result fits where the string stood.
func (s *scanner) restOfString() span {
	text, from := s.text, s.at
	at := from
	for at < len(text) && text[at] != '"' && text[at] != '\\' {
		at++
	}
	end := at
	for at < len(text) {
		switch b := text[at]; b {
		case '"':
			s.at = at + 1
			return span{int32(from), int32(end)}
		case '\\':
			r, size := unescape(text[at:])
			if size == 0 {
				s.fail()
				return span{}
			}
			end += utf8.EncodeRune(text[end:], r)
			at += size
		default:
			text[end] = b
			end++
			at++
		}
	}
	s.fail()
	return span{}
}

// unescape decodes the escape that text starts with; size is 0 if it is bad.
func unescape(text []byte) (r rune, size int) {
	if r, ok := unicodeEscape(text); ok {
		if !utf16.IsSurrogate(r) {
			return r, 6
		}
		low, _ := unicodeEscape(text[6:])
		if r = utf16.DecodeRune(r, low); r != utf8.RuneError {
			return r, 12
		}
		return r, 6
	}
	if len(text) >= 2 {
		if i := strings.IndexByte(`"\/bfnrt`, text[1]); i >= 0 {
			return rune("\"\\/\b\f\n\r\t"[i]), 2
		}
	}
	return 0, 0
}

func unicodeEscape(text []byte) (r rune, ok bool) {
	if len(text) < 6 || text[0] != '\\' || text[1] != 'u' {
		return 0, false
	}
	for _, b := range text[2:6] {
		switch lower := b | 0x20; {
		case '0' <= b && b <= '9':
			r = r<<4 | rune(b-'0')
		case 'a' <= lower && lower <= 'f':
			r = r<<4 | rune(lower-'a'+10)
		default:
			return 0, false
		}
	}
	return r, true
}
