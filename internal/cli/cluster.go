package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/apogee-mq/apogee/admin"
	"github.com/apogee-mq/apogee/internal/wire"
)

func clusterCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cluster",
		Short: "Show the brokers, their replication and permissions",
		Long: `Show each broker that the name servers know, and any problem that it reports.

LAG is how many bytes of its master's log a slave lacks. A "-" stands for what does
not apply or is not known. A broker that has stopped is not listed.`,
		Example: `  apogee cluster
  apogee cluster -n 10.0.0.1:9876 --json`,
		Args: cobra.NoArgs,
	}
	nameServers := addNameServerFlag(cmd)
	asJSON := cmd.Flags().Bool("json", false, "print a JSON array, with an object for each broker")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		client, err := admin.New(admin.Config{NameServers: nameServers()})
		if err != nil {
			return err
		}
		defer client.Close()
		brokers, err := client.Status(cmd.Context())
		if err != nil {
			return err
		}
		if *asJSON {
			encoder := json.NewEncoder(cmd.OutOrStdout())
			encoder.SetIndent("", "  ")
			return encoder.Encode(brokers)
		}
		return printCluster(cmd.OutOrStdout(), brokers)
	}
	return cmd
}

func printCluster(out io.Writer, brokers []admin.BrokerStatus) error {
	if len(brokers) == 0 {
		_, err := fmt.Fprintln(out, "No broker is registered with the name server.")
		return err
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "CLUSTER\tGROUP\tID\tADDRESS\tROLE\tSTATE\tLAG\tIN SYNC\tPERMISSION")
	var problems strings.Builder
	for _, b := range brokers {
		cells := []string{
			b.Cluster, b.Name, strconv.FormatInt(b.ID, 10), b.Address, b.Role, b.State,
			ifKnown(b.Lag, func(n int64) string { return fmt.Sprint(n, " B") }),
			ifKnown(b.InSync, func(yes bool) string { return map[bool]string{true: "yes", false: "no"}[yes] }),
			ifKnown(b.Permission, func(perm int) string { return describePermission(wire.Perm(perm), b.Draining) }),
		}
		for i, cell := range cells {
			cells[i] = cmp.Or(oneLine(cell), "-")
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
		for _, problem := range b.Problems {
			fmt.Fprintf(&problems, "  %s, id %d: %s\n", oneLine(b.Name), b.ID, oneLine(problem))
		}
	}
	if problems.Len() > 0 {
		fmt.Fprint(table, "\nProblems:\n", problems.String())
	}
	return table.Flush()
}

func ifKnown[T any](value *T, format func(T) string) string {
	if value == nil {
		return ""
	}
	return format(*value)
}

func describePermission(perm wire.Perm, draining bool) string {
	text := "closed"
	switch perm & (wire.PermRead | wire.PermWrite) {
	case wire.PermRead | wire.PermWrite:
		text = "read-write"
	case wire.PermRead:
		text = "read-only"
	case wire.PermWrite:
		text = "write-only"
	}
	if draining {
		text += " (draining)"
	}
	return text
}

// oneLine keeps a server's text from steering the terminal or breaking a table.
func oneLine(text string) string {
	return strings.Join(strings.FieldsFunc(text, unicode.IsControl), " ")
}
