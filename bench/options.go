package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"time"
)

const (
	apogee = "apogee"
	stock  = "stock"
)

// nativeWarmUp is enough for a program with no compiler to wait for. Stock's
// warm-up at Apogee's rate would only fill the disk.
const nativeWarmUp = 2 * time.Second

type options struct {
	workloads  []workload
	products   []string
	runs       int
	duration   time.Duration
	jitWarmUp  time.Duration
	dataDir    string
	scale      float64
	profileDir string
}

// parseOptions reads the command line, and explains any error on output.
func parseOptions(args []string, output io.Writer) (options, error) {
	opts := options{products: []string{apogee, stock}}
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(output)
	flags.Func("only", "measure one `product`, apogee or stock", func(name string) error {
		if name != apogee && name != stock {
			return errors.New("use apogee or stock")
		}
		opts.products = []string{name}
		return nil
	})
	flags.IntVar(&opts.runs, "runs", 3, "measured runs of each product in each workload")
	flags.DurationVar(&opts.duration, "duration", 3*time.Second, "length of a run")
	flags.DurationVar(&opts.jitWarmUp, "warmup", 20*time.Second,
		fmt.Sprintf("unmeasured load before the runs; at most %s where no JVM takes part", nativeWarmUp))
	flags.StringVar(&opts.dataDir, "data", os.TempDir(), "`folder` on the disk to measure; what goes there is deleted afterwards")
	flags.Float64Var(&opts.scale, "scale", 1, "`fraction` to send of the millions of messages that some workloads name, for a quick check")
	flags.StringVar(&opts.profileDir, "profile", "", "`folder` for a perf profile of Apogee's master in each workload's measured runs")
	flags.Usage = func() {
		_, _ = fmt.Fprintf(output, "Usage: go run ./bench [flags] [set or workload ...]\n\nSets and their workloads (default all):\n%s\n\n", listSets())
		flags.PrintDefaults()
	}
	if err := flags.Parse(args); err != nil {
		return opts, err
	}

	var err error
	opts.workloads, err = findWorkloads(flags.Args())
	if opts.runs < 1 || opts.duration <= 0 || !(opts.scale > 0) || opts.jitWarmUp < 0 {
		err = errors.New("-runs, -duration and -scale must be above zero, and -warmup not below it")
	}
	if err != nil {
		_, _ = fmt.Fprintln(output, err)
	}
	return opts, err
}

// warmUp is halved for servers that an earlier workload has warmed up.
func (o options) warmUp(w workload, product string, warmedUp bool) time.Duration {
	switch {
	case w.cold:
		return 0
	case warmedUp && !w.javaClient:
		return o.jitWarmUp / 2
	case product == stock || w.javaClient:
		return o.jitWarmUp
	}
	return min(o.jitWarmUp, nativeWarmUp)
}
