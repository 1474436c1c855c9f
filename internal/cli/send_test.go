package cli

import (
	"context"
	"io"
	"strings"
	"testing"
)

func TestSendLines(t *testing.T) {
	useDevCluster(t)
	cmd := sendCommand()
	cmd.SetIn(strings.NewReader("a\r\n\nb c\nd"))
	if receipts := sortedOutput(t, cmd, "t", "--key", "k"); len(receipts) != 3 || !strings.Contains(receipts[0], "offset 0") {
		t.Errorf("send printed %q", receipts)
	}
	checkLines(t, sortedOutput(t, consumeCommand(), "t", "--count", "3"), "a\nb c\nd\n")
}

func TestSendWithADelay(t *testing.T) {
	useDevCluster(t)
	sortedOutput(t, sendCommand(), "t", "in two hours", "--delay-level", "18")
	sortedOutput(t, sendCommand(), "t", "in a second", "--delay-level", "1")
	checkLines(t, sortedOutput(t, consumeCommand(), "t", "--count", "1"), "in a second\n")
}

func TestSendNamesTheLineThatFailed(t *testing.T) {
	useDevCluster(t)
	for _, size := range []int{5 << 20, maxLineSize + 1} {
		cmd := sendCommand()
		cmd.SetIn(strings.NewReader("a\n" + strings.Repeat("b", size) + "\nc\n"))
		stdout, _, err := executeAlone(cmd, "t")
		if err == nil || !strings.HasPrefix(err.Error(), "line 2") || strings.Count(stdout, "\n") != 1 {
			t.Errorf("%d bytes: printed %q, with error %v", size, stdout, err)
		}
	}
}

func TestSendCanBeInterruptedWhileItWaitsForInput(t *testing.T) {
	input, keyboard := io.Pipe()
	defer keyboard.Close()
	ctx, interrupt := context.WithCancel(t.Context())
	go interrupt()
	if err := sendLines(ctx, input, func(string) error { return nil }); err == nil {
		t.Error("the input counted as sent")
	}
}
