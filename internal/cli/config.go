package cli

import (
	"cmp"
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
	cmd := &cobra.Command{
		Use:   "check FILE",
		Short: "Print the settings that a config file results in",
		Long: `Read FILE and the environment as a server would, and print each effective setting
with its origin. Warnings go to standard error. The command fails if a value would
stop the server from starting.`,
		Example: "  apogee config check conf/broker.conf\n  apogee config check --role namesrv server.properties",
		Args:    argsAsInUse,
	}
	role := cmd.Flags().String("role", "", "read the file as a `broker|namesrv` (default: told from its keys and name)")
	show := addJSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		cmd.SilenceUsage = true
		report, role, err := config.Check(config.Sources{File: args[0], Env: os.Environ()}, config.Role(*role))
		for _, warning := range report.Warnings {
			fmt.Fprintln(cmd.ErrOrStderr(), "warning:", warning)
		}
		if err != nil {
			return err
		}
		checked := checkedConfig{role, report.Settings, append([]string{}, report.Warnings...)}
		return show(checked, checked.print)
	}
	return cmd
}

type checkedConfig struct {
	Role     config.Role        `json:"role"`
	Settings []config.Effective `json:"settings"`
	Warnings []string           `json:"warnings"`
}

func (c checkedConfig) print(out io.Writer) error {
	// The writer buffers, so Flush reports a failed write.
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "Settings for apogee %s:\n\nKEY\tORIGIN\tVALUE\n", c.Role)
	for _, s := range c.Settings {
		fmt.Fprintf(table, "%s\t%s\t%s\n", s.Key, s.Origin, cmp.Or(s.Value, "(not set)"))
	}
	return table.Flush()
}
