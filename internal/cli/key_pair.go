package cli

import (
	"crypto/tls"
	"errors"
	"fmt"
)

// readKeyPair reads the files of the flags that are named prefix-cert and prefix-key.
func readKeyPair(prefix, certFile, keyFile string) (tls.Certificate, error) {
	cert, certErr := readText(prefix+"-cert", certFile)
	key, keyErr := readText(prefix+"-key", keyFile)
	if err := errors.Join(certErr, keyErr); err != nil {
		return tls.Certificate{}, err
	}
	pair, err := tls.X509KeyPair([]byte(cert), []byte(key))
	if err != nil {
		return pair, fmt.Errorf("%[1]s-cert %[2]s with %[1]s-key %[3]s: %[4]w", prefix, certFile, keyFile, err)
	}
	return pair, nil
}
