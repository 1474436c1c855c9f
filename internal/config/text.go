package config

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/magiconair/properties"
	"golang.org/x/text/width"
)

const maxValueSize = 64 << 10

var (
	plainComment = regexp.MustCompile(`#|(^|\s)//`)
	nameComment  = regexp.MustCompile(`(^|\s)(#|//)`)
	// pathTail is what may be a comment, or the next setting on the same line.
	pathTail    = regexp.MustCompile(`(^|[^\\])[#＃=]|[;；]|\s(//|!|--\s|<!--|/\*)`)
	placeholder = regexp.MustCompile(`\$[{(A-Za-z_]|\{\{|^%\w+%([/\\]|$)|^<.*>$`)
	// onlyEscapes matches text in which every backslash starts an escape that Java
	// writes. In other text, such as D:\new\table, backslashes stand for themselves.
	onlyEscapes = regexp.MustCompile(`^([^\\]|\\[\\:=#! ]|\\u[0-9A-Fa-f]{4})*$`)
	secretLike  = regexp.MustCompile(`(?i)secret|passw|pwd|token|credential|accesskey|:\S*@`)
)

const quoteMarks = `"'“”‘’＂＇`

func invisible(r rune) bool { return unicode.Is(unicode.Cf, r) }

// trim removes what cannot be seen from both ends: spaces of every kind, zero-width
// marks, and control characters such as DOS's end of file.
func trim(s string) string {
	return strings.TrimFunc(s, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) || invisible(r) })
}

// narrow undoes what input methods and web pages do to ASCII text.
func narrow(s string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r < utf8.RuneSelf:
			return r
		case unicode.IsSpace(r):
			return ' '
		case invisible(r):
			return -1
		}
		if folded := width.LookupRune(r).Folded(); folded != 0 {
			return folded
		}
		return r
	}, s)
}

// foldKey gives every spelling of a key the same form: listenPort, LISTEN_PORT, "listen-port".
func foldKey(name string) string {
	return strings.Map(func(r rune) rune {
		if strings.ContainsRune("_-."+quoteMarks, r) {
			return -1
		}
		return unicode.ToLower(r)
	}, narrow(name))
}

// text returns the entry's value without quotes, comment and escapes.
func (e entry) text(f form) (string, error) {
	if e.doubt != nil {
		return "", e.doubt
	}
	text := trim(e.value)
	if len(text) > maxValueSize {
		return "", fmt.Errorf("is longer than %d bytes; check for a missing line break", maxValueSize)
	}
	if f == formSecret {
		return e.secretText()
	}
	if f != formPath {
		text = narrow(text)
	}
	text, quoted, err := unquote(text)
	if err != nil {
		return "", err
	}
	if e.source == sourceFile {
		if !quoted {
			if text, err = cutComment(text, f); err != nil {
				return "", err
			}
		}
		// Bytes of another encoding can pass for UTF-8 by chance, so the whole file counts.
		if e.foreignEncoding && strings.ContainsFunc(text, func(r rune) bool { return r >= utf8.RuneSelf }) {
			return "", errors.New("is not ASCII, in a file that is not UTF-8; save the file as UTF-8")
		}
		if text, err = unescape(text); err != nil {
			return "", err
		}
	}
	switch {
	case strings.ContainsRune(text, utf8.RuneError):
		return "", errors.New("holds a character that was lost in a change of encoding; type it again, in UTF-8")
	case placeholder.MatchString(text):
		return "", errors.New("holds a placeholder, and Apogee expands none; write the value itself, or pass it by flag or APOGEE_ variable")
	case f != formPath && strings.HasSuffix(text, `\`):
		return "", errors.New("ends in a backslash, but the next line does not continue it; remove the backslash")
	}
	return trim(text), nil
}

// unquote returns what is inside the quotes, if text starts with one.
func unquote(text string) (inner string, quoted bool, err error) {
	open, size := utf8.DecodeRuneInString(text)
	if !strings.ContainsRune(quoteMarks, open) {
		if last, _ := utf8.DecodeLastRuneInString(text); strings.ContainsRune(quoteMarks, last) && !plainComment.MatchString(text) {
			return "", false, errors.New("ends in a quote that was never opened; remove it")
		}
		return text, false, nil
	}
	closers := `"“”＂`
	if !strings.ContainsRune(closers, open) {
		closers = `'‘’＇`
	}
	text = text[size:]
	end := strings.IndexAny(text, closers)
	if end < 0 {
		return "", false, errors.New("opens a quote and does not close it; remove the quote")
	}
	_, size = utf8.DecodeRuneInString(text[end:])
	if rest := trim(text[end+size:]); rest != "" && (!commentStart.MatchString(rest) || strings.ContainsAny(rest[:1], ";!")) {
		return "", false, errors.New("goes on after its closing quote; remove the quotes")
	}
	return text[:end], true, nil
}

func cutComment(text string, f form) (string, error) {
	start := plainComment
	switch f {
	case formPath:
		if pathTail.MatchString(strings.Map(spaceAsASCII, text)) {
			return "", errors.New("is ambiguous, since RocketMQ reads the whole line as the path; give a comment or another setting its own line, or put the path in quotes")
		}
		return text, nil
	case formName:
		start = nameComment
	case formPlain, formSecret:
	}
	if at := start.FindStringIndex(text); at != nil {
		text = text[:at[0]]
	}
	return trim(text), nil
}

func spaceAsASCII(r rune) rune {
	if unicode.IsSpace(r) {
		return ' '
	}
	return r
}

func unescape(text string) (string, error) {
	if !strings.Contains(text, `\`) || !onlyEscapes.MatchString(text) {
		return text, nil
	}
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	parsed, err := loader.LoadBytes([]byte("v=" + text))
	if err != nil {
		return "", fmt.Errorf("has a bad escape: %w", err)
	}
	return parsed.Map()["v"], nil
}

// show makes a user's text fit for a message: on one line, short, and with no secret.
func show(text string) string {
	const longest = 120
	if secretLike.MatchString(text) {
		return "(value withheld)"
	}
	if runes := []rune(text); len(runes) > longest {
		text = string(runes[:longest]) + "…"
	}
	return fmt.Sprintf("%q", text)
}
