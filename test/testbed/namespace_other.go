//go:build !linux

package testbed

func newNamespace() (namespace, error) { return namespace{}, ErrNoNamespaces }

func (namespace) inside(func() error) error { return ErrNoNamespaces }
