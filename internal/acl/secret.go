package acl

import "fmt"

// Secret is a key or a password. It prints, logs and marshals as asterisks, so only
// a conversion to string gives it away.
type Secret string

const masked = "******"

// Format implements fmt.Formatter.
func (Secret) Format(f fmt.State, _ rune) { _, _ = f.Write([]byte(masked)) }

// MarshalText implements encoding.TextMarshaler.
func (Secret) MarshalText() ([]byte, error) { return []byte(masked), nil }
