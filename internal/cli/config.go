package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/apogee-mq/apogee/internal/config"
)

func configCommand() *cobra.Command {
	return parentCommand("config", "Work with config files", configCheckCommand())
}

func configCheckCommand() *cobra.Command {
	var role string
	cmd := &cobra.Command{
		Use:   "check FILE",
		Short: "Print the settings that a config file results in",
		Long: `Read FILE and the environment as a server would, and print each effective setting
with its origin. Warnings go to standard error. The command fails if a value would
stop the server from starting.`,
		Example: "  apogee config check conf/broker.conf\n  apogee config check --role namesrv server.properties",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 || args[0] == "" {
				return errors.New("name one file to check: apogee config check FILE")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			cmd.SilenceUsage = true
			return checkConfig(cmd.OutOrStdout(), cmd.ErrOrStderr(), args[0], config.Role(role))
		},
	}
	cmd.Flags().StringVar(&role, "role", "", "read the file as a `broker|namesrv` (default: told from its keys and name)")
	return cmd
}

func checkConfig(stdout, stderr io.Writer, path string, role config.Role) error {
	report, role, err := config.Check(config.Sources{File: path, Env: os.Environ()}, role)
	for _, warning := range report.Warnings {
		fmt.Fprintln(stderr, "warning:", warning)
	}
	if err != nil {
		return err
	}
	// The writer buffers, so Flush reports a failed write.
	table := tabwriter.NewWriter(stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "Settings for apogee %s:\n\nKEY\tORIGIN\tVALUE\n", role)
	for _, s := range report.Settings {
		if s.Value == "" {
			s.Value = "(not set)"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\n", s.Key, s.Origin, s.Value)
	}
	return table.Flush()
}
