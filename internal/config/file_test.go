package config

import (
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

func TestReadsAsMeant(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("USERPROFILE", home)
	for _, c := range []struct{ text, key, want string }{
		{"\ufefflistenPort=1", "listenPort", "1"},
		{"# joined files\n\ufefflistenPort=1\x1a", "listenPort", "1"},
		{"\tlistenPort\u00a0=\u30001\u200b ", "listenPort", "1"},
		{"listenPort 1", "listenPort", "1"},
		{"listenPort: 1", "listenPort", "1"},
		{"ｌｉｓｔｅｎＰｏｒｔ＝１２＃端口", "listenPort", "12"},
		{"listenPort=1 // port", "listenPort", "1"},
		{"listenPort=1 # it's \"one\"", "listenPort", "1"},
		{"# \xb6\xcb\xbf\xda \x95\x5c\nlistenPort=1 # \xb6\xcb\xbf\xda", "listenPort", "1"}, // GBK; 0x5c is a backslash
		{"# see C:\\\nlistenPort=1", "listenPort", "1"},
		{"brokerId=0 # see C:\\\nlistenPort=1", "listenPort", "1"},
		{"abortFile=D:\\store\\\nlistenPort=1", "listenPort", "1"},
		{"abortFile=store\\\nlistenPort: 1", "listenPort", "1"},
		{"; a\n// b\n！c\n<!--\n Licensed under\n http://example.com\n-->\n/* listenPort=2 */\nlistenPort=1", "listenPort", "1"},
		{"flushDiskType='sync_flush'  # 同步", "flushDiskType", "SYNC_FLUSH"},
		{"autoCreateTopicEnable=False#关闭", "autoCreateTopicEnable", "false"},
		{"brokerName=“broker-a”", "brokerName", "broker-a"},
		{"brokerName=broker-a # first", "brokerName", "broker-a"},
		{"diskMaxUsedSpaceRatio=80%", "diskMaxUsedSpaceRatio", "80"},
		{"namesrvAddr=a：1；b：2", "namesrvAddr", "a:1;b:2"},
		{`namesrvAddr=a\:1;b\:2`, "namesrvAddr", "a:1;b:2"},
		{"namesrvAddr=a:1;\\ \n  b:2;\\\n  c:3", "namesrvAddr", "a:1;b:2;c:3"},
		{"messageDelayLevel=1s  5S \\\n 120m", "messageDelayLevel", "1s 5s 2h"},
		{"brokerIP1=", "brokerIP1", ""},
		{"storePathRootDir=~/mq", "storePathRootDir", filepath.Join(home, "mq")},
		{"storePathRootDir=数据（新） 1 ", "storePathRootDir", "数据（新） 1"},
		{`storePathRootDir=\u6570\u636e`, "storePathRootDir", "数据"},
		{`storePathRootDir="a #1" # quoted`, "storePathRootDir", "a #1"},
	} {
		_, report, err := loadText(c.text, Sources{})
		if got := effective(report, c.key); err != nil || got.Value != c.want || got.Origin == "default" {
			t.Errorf("%q: got %v, %v; want %s", c.text, got, err, c.want)
		}
	}
}

func TestRefusesWithLineAndFix(t *testing.T) {
	for text, want := range map[string]string{
		"listenPort=":                       "has no value",
		"aclEnable":                         "has no value",
		"listenPort=65536":                  "0 to 65535",
		"listenPort=10,911":                 "digits alone",
		"listenPort=1 brokerId=0":           "digits alone",
		"maxMessageSize=4M":                 "digits alone",
		"mappedFileSizeCommitLog=65535":     "65536 to 2147483647 bytes",
		"diskMaxUsedSpaceRatio=0.75":        "1 to 100 percent",
		"autoCreateTopicEnable=yes":         "RocketMQ reads it as false",
		"aclEnable=ture":                    "allowed: true or false",
		"brokerRole=MASTER":                 "allowed: ASYNC_MASTER",
		"brokerName=a#1":                    "letters, digits",
		"brokerName=a\\\nlistenPort=1":      "remove the backslash",
		`brokerName="a`:                     "does not close",
		`brokerName="a" b`:                  "after its closing quote",
		"brokerIP1=10.0.0.300":              "one IP address or host name",
		"brokerIP1=10.0.0.1:10911":          "holds a port",
		"brokerIP1=${POD_IP}":               "placeholder",
		"namesrvAddr=a:1;b":                 "item 2",
		"namesrvAddr=http://a:1":            "host:port",
		"deleteWhen=04:00":                  "00 to 23",
		"messageDelayLevel=1s 500ms":        "item 2",
		"messageDelayLevel=99999999d":       "up to 365d",
		"storePathRootDir=$HOME/store":      "placeholder",
		"storePathRootDir=/data # here":     "put the path in quotes",
		"storePathRootDir=/dataaclEnable=1": "its own line",
		"storePathRootDir=~bob/store":       "write the full path",
		"storePathRootDir=／data":            "full-width",
		"storePathRootDir=/my\u00a0data":    "invisible",
		"storePathCommitLog=/a,/b":          "several folders",
		"listenPort=1\x00":                  "save the file as UTF-8",
		// These two GBK characters happen to be valid UTF-8; the comment is not.
		"storePathRootDir=/\xc4\xbf\xc2\xbc\n#\xb6\xcb": "save the file as UTF-8",
	} {
		_, _, err := loadText("# first\r\n\r"+text, Sources{})
		wantError(t, err, "b.conf:3: ", want)
	}
	_, _, err := loadText("<!--\nlistenPort=1\n-->", Sources{})
	wantError(t, err, "b.conf:2: ", "block comment")
}

func TestWindowsPaths(t *testing.T) {
	for written, want := range map[string]string{
		`D:\new\table\users`: `D:\new\table\users`,
		`D\:\\new\\table`:    `D:\new\table`,
		`\\server\share\`:    `\\server\share\`,
	} {
		if got, err := (entry{source: sourceFile, value: written}).text(formPath); err != nil || got != want {
			t.Errorf("%s reads as %s, %v; want %s", written, got, err, want)
		}
		_, _, err := loadText("storePathRootDir="+written, Sources{})
		if runtime.GOOS != "windows" {
			wantError(t, err, "not Windows")
		} else if err != nil {
			t.Error(err)
		}
	}
}

func TestFileLimits(t *testing.T) {
	for want, path := range map[string]string{
		"larger than 1 MiB":       writeFile(t, "a", strings.Repeat("#", maxFileSize+1)),
		"more than 5000 settings": writeFile(t, "b", strings.Repeat("a=1\n", maxEntries+1)),
		"runs on":                 writeFile(t, "c", "a="+strings.Repeat(strings.Repeat("b", 999)+"\\\n", 100)),
		"missing.conf":            filepath.Join(t.TempDir(), "missing.conf"),
	} {
		_, _, err := LoadBroker(Sources{File: path})
		wantError(t, err, want)
	}
}
