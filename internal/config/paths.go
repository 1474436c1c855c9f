package config

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"unicode"
)

var windowsPath = regexp.MustCompile(`^[A-Za-z]:|\\`)

// folder is strict, because any text is a legal path: a misread one would start the
// broker on an empty store in the wrong place.
func folder(p *string) value {
	return value{
		allowed: "one folder",
		form:    formPath,
		get:     func() string { return *p },
		set: func(text string) error {
			switch {
			case strings.Contains(text, ","):
				return errors.New("lists several folders, and Apogee keeps its log in one; name one, on a volume that spans the disks")
			case strings.ContainsAny(text, "／＼～：，．"):
				return errors.New("holds full-width punctuation; type it in ASCII")
			case strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }):
				return errors.New("holds an invisible character; type the path again")
			case runtime.GOOS != "windows" && windowsPath.MatchString(text):
				return errors.New("has a drive letter or backslash, and this system is not Windows; write a path such as /data/store")
			}
			path, err := expandHome(text)
			if err == nil {
				*p = filepath.Clean(path)
			}
			return err
		},
	}
}

func expandHome(path string) (string, error) {
	rest, found := strings.CutPrefix(path, "~")
	if !found {
		return path, nil
	}
	if rest != "" && !os.IsPathSeparator(rest[0]) {
		return "", errors.New("names another user's home folder; write the full path")
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("starts with ~, but %w; write the full path", err)
	}
	return filepath.Join(home, rest), nil
}
