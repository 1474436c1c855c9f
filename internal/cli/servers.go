package cli

import (
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/apogee-mq/apogee/internal/config"
	"github.com/apogee-mq/apogee/internal/node"
)

func nameServerCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "namesrv",
		Short: "Run a name server",
		Long:  "Run a name server, which tells clients where topics are. It keeps nothing on disk.",
		Example: `  apogee namesrv
  apogee namesrv --listenPort 9877
  apogee namesrv -c namesrv.conf
  apogee namesrv --merge-from 'old1:9876;old2:9876'`,
		Args: cobra.NoArgs,
	}
	sources := addSettingFlags(cmd, config.RoleNameServer)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		settings, report, err := config.LoadNameServer(sources())
		logger := serverLogger(cmd, report)
		if err != nil {
			return err
		}
		server, err := node.StartNameServer(settings, logger)
		if err != nil {
			return err
		}
		logger.Info("the name server is ready", "address", server.Address)
		<-cmd.Context().Done()
		server.Close()
		logger.Info("the name server has stopped")
		return nil
	}
	return cmd
}

func brokerCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "broker",
		Short: "Run a broker",
		Long: `Run a broker, which stores messages and serves producers and consumers.

SIGTERM stops it cleanly. SIGHUP reloads the list of name servers from its config.`,
		Example: `  apogee broker -n 127.0.0.1:9876
  apogee broker -c broker.conf -n '10.0.0.1:9876;10.0.0.2:9876'
  apogee broker -c broker.conf --flushDiskType SYNC_FLUSH`,
		Args: cobra.NoArgs,
	}
	cmd.AddCommand(drainCommand(), undrainCommand())
	sources := addSettingFlags(cmd, config.RoleBroker)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		settings, report, err := config.LoadBroker(sources())
		logger := serverLogger(cmd, report)
		if err != nil {
			return err
		}
		reload := make(chan os.Signal, 1)
		signal.Notify(reload, syscall.SIGHUP)
		defer signal.Stop(reload)
		broker, err := node.StartBroker(settings, logger)
		if err != nil {
			return err
		}
		if len(settings.Network.NameServers) == 0 {
			logger.Warn("no name server is set, so no client will find this broker; give -n, or set namesrvAddr")
		}
		logger.Info("the broker has started", "name", settings.Identity.Name, "id", settings.Identity.ID,
			"advertised", broker.Address, "store", settings.Storage.Dir)
		for running := true; running; {
			select {
			case <-reload:
				reloadNameServers(broker, sources(), logger)
			case <-cmd.Context().Done():
				running = false
			case <-broker.Failed():
				running = false
			}
		}
		if err := broker.Close(); err != nil {
			return err
		}
		logger.Info("the broker has stopped")
		return nil
	}
	return cmd
}

func reloadNameServers(broker *node.Broker, sources config.Sources, logger *slog.Logger) {
	settings, _, err := config.LoadBroker(sources)
	if err == nil && len(settings.Network.NameServers) == 0 {
		err = errors.New("it names no name server")
	}
	if err != nil {
		logger.Error("keeping the old name servers, since the config cannot be used", "cause", err)
		return
	}
	broker.SetNameServers(settings.Network.NameServers)
	logger.Info("reloaded the list of name servers; other settings need a restart", "nameServers", settings.Network.NameServers)
}

// serverLogger returns a server's log, having written the config's warnings to it.
func serverLogger(cmd *cobra.Command, report config.Report) *slog.Logger {
	logger := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
	for _, warning := range report.Warnings {
		logger.Warn(warning)
	}
	return logger
}
