//go:build compat

package compat

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/apogee-mq/apogee/test/testbed"
)

// mqadmin runs stock's command line tool and returns what it printed. It exits
// with 0 even when it fails, so a stack trace counts as failure.
func (c *cluster) mqadmin(t *testing.T, l *library, command string, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	defer cancel()
	classpath := must(testbed.Classpath(ctx, l.version))(t)
	home := must(os.MkdirTemp(workDir, "mqadmin-"))(t)
	// 4.9 does not start without this file.
	check(t, os.Mkdir(filepath.Join(home, "conf"), 0o700))
	check(t, os.WriteFile(filepath.Join(home, "conf", "logback_tools.xml"), []byte("<configuration/>"), 0o600))

	args = slices.Concat(quickJVM, l.jvmFlags, []string{
		"-Drocketmq.home.dir=" + home, "org.apache.rocketmq.tools.command.MQAdminStartup", command, "-n", c.nameServerAddrs,
	}, args)
	output, err := testbed.Java(ctx, classpath, home, c.nameServerAddrs, args...).CombinedOutput()
	if err != nil || strings.Contains(string(output), "\tat org.apache.rocketmq") {
		t.Fatalf("mqadmin %s: %v\n%s", command, err, output)
	}
	return string(output)
}

var whitespace = regexp.MustCompile(`\s+`)

func TestMqadminManagesTopic(t *testing.T) {
	forEach(t, javaLibraries, func(t *testing.T, l *library) {
		// On a cluster of its own: in stock, a registration that is under way brings a deleted route back.
		c := ownCluster(t, nil)
		topic, broker := uniqueName(t), c.onlyBroker(t)
		created := c.mqadmin(t, l, "updateTopic", "-c", broker.Cluster, "-t", topic, "-r", "6", "-w", "5")
		contains(t, "updateTopic", created, "create topic to "+broker.Addr+" success")
		c.awaitRoute(t, topic, 5)

		contains(t, "topicList", c.mqadmin(t, l, "topicList"), topic+"\n")
		route := whitespace.ReplaceAllString(c.mqadmin(t, l, "topicRoute", "-t", topic), "")
		contains(t, "topicRoute", route, broker.Addr, `"brokerName":"`+broker.Name+`"`, `"cluster":"`+broker.Cluster+`"`,
			`"readQueueNums":6`, `"writeQueueNums":5`, `"perm":6`)

		deleted := c.mqadmin(t, l, "deleteTopic", "-c", broker.Cluster, "-t", topic)
		contains(t, "deleteTopic", deleted, "from cluster ["+broker.Cluster+"] success", "from NameServer success")
		c.awaitNoRoute(t, topic)
	})
}
