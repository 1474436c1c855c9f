package cli

import (
	"os"
	"path/filepath"
	"testing"
)

func TestASecretFileAsEditorsSaveIt(t *testing.T) {
	t.Setenv(secretKeyVariable, "from the environment")
	flags := connectionFlags{accessKey: "ann", secretFile: filepath.Join(t.TempDir(), "secret")}
	for text, want := range map[string]string{
		"s3 cret": "s3 cret", "\ufeffs3 cret \r\n": "s3 cret", "\n": "", "ann\ns3 cret\n": "", "\xff\xfes\x003\x00": "",
	} {
		if err := os.WriteFile(flags.secretFile, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if c, err := flags.resolve(); c.secretKey != want || (err == nil) != (want != "") {
			t.Errorf("%q gives %q, %v", text, c.secretKey, err)
		}
	}
}
