// Apogee is a message cluster for Apache RocketMQ's clients, in one binary.
package main

import (
	"os"

	"github.com/apogee-mq/apogee/internal/cli"
)

func main() { os.Exit(cli.Main()) }
