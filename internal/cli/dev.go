package cli

import (
	"errors"
	"fmt"
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/apogee-mq/apogee/internal/node"
)

const defaultNameServer = "127.0.0.1:9876"

func devCommand() *cobra.Command {
	var dev node.Dev
	cmd := &cobra.Command{
		Use:   "dev",
		Short: "Run a name server and a broker on this machine, with no config",
		Long: `Run a name server and a broker in one process, on loopback. Topics and groups are
created on first use. Without --data, everything is deleted when the process stops.`,
		Example: `  apogee dev
  apogee dev --data ./data --namesrv-port 19876 --broker-port 20911`,
		Args: cobra.NoArgs,
	}
	cmd.Flags().StringVar(&dev.Dir, "data", "", "keep messages in `DIR` (default: a temporary folder)")
	cmd.Flags().IntVar(&dev.NameServerPort, "namesrv-port", 9876, "the name server's `port`; 0 picks a free one")
	cmd.Flags().IntVar(&dev.BrokerPort, "broker-port", 10911, "the broker's `port`; 0 picks a free one")

	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		note := ""
		if dev.Dir == "" {
			if dev.Dir, err = os.MkdirTemp("", "apogee-dev-"); err != nil {
				return fmt.Errorf("%w; name a folder with --data", err)
			}
			defer func() { err = errors.Join(err, os.RemoveAll(dev.Dir)) }()
			note = " (deleted on exit; keep messages with --data DIR)"
		}
		dev.Logger = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: slog.LevelWarn}))
		cluster, err := node.StartDev(dev)
		if err != nil {
			return err
		}
		flag := ""
		if cluster.NameServerAddr() != defaultNameServer {
			flag = " -n " + cluster.NameServerAddr()
		}
		fmt.Fprintf(cmd.OutOrStdout(), `Apogee is running. Press Ctrl-C to stop it.

  Name server  %[1]s
  Broker       %[2]s
  Data         %[3]s

Try it in another terminal:

  apogee send orders hello%[4]s
  apogee consume orders%[4]s

Or start a RocketMQ application with NAMESRV_ADDR=%[1]s
`, cluster.NameServerAddr(), cluster.BrokerAddr(), dev.Dir+note, flag)
		select {
		case <-cmd.Context().Done():
		case <-cluster.Failed():
		}
		return cluster.Close()
	}
	return cmd
}
