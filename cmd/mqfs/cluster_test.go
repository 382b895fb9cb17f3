package main

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestNameServersAsPeopleWriteThem(t *testing.T) {
	for text, want := range map[string][]string{
		"a:1":            {"a:1"},
		" a:1; b:2 ,\r":  {"a:1", "b:2"},
		"a,[::1]:2":      {"a:9876", "[::1]:2"},
		"":               nil,
		"a:0":            nil,
		":9876":          nil,
		"http://a:9876/": nil,
	} {
		if got, err := parseNameServers(text); !slices.Equal(got, want) || (err == nil) != (want != nil) {
			t.Errorf("%q gives %q, %v; want %q", text, got, err, want)
		}
	}
}

func TestCredentialsAsPeopleSaveThem(t *testing.T) {
	const secret = `s3\c=r:et#`
	path := filepath.Join(t.TempDir(), "keys")
	for _, text := range []string{
		"accessKey=me\nsecretKey=" + secret,
		"\ufeffaccessKey = me \r\n\r\n# secretKey=old\r\nSecretKey = " + secret + " \r\n",
		"accessKey: me\nsecretKey: '" + secret + "'\n",
		"MQFS_ACCESS_KEY=me\nMQFS_SECRET_KEY=\"" + secret + "\"\n",
	} {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, err := loadCredentials(path); err != nil || got != (credentials{accessKey: "me", secretKey: secret}) {
			t.Errorf("%q gives %+v, %v", text, got, err)
		}
	}
	for _, text := range []string{secret, "secretKey=" + secret, "accessKey=a\nsecretKey=" + secret + "\naccessKey=b"} {
		if _, err := parseCredentials(text); err == nil || strings.Contains(err.Error(), "s3") {
			t.Errorf("%q gives %v; want an error that does not quote it", text, err)
		}
	}
}

func TestClusterFlagsThatDoNotGoTogether(t *testing.T) {
	t.Setenv(accessKeyEnv, "")
	t.Setenv(secretKeyEnv, "")
	for flags, want := range map[string]string{
		"--tls":                                       "give --namesrv too",
		"--namesrv 127.0.0.1:1 --store s":             "--store is for a store",
		"--namesrv 127.0.0.1:1 --writable":            "needs --state",
		"--namesrv 127.0.0.1:1 --tls-ca /dev/null":    "holds no certificate",
		"--namesrv 127.0.0.1:1 --tls-key k":           "needs --tls-cert",
		"--namesrv 127.0.0.1:1 --credentials missing": "no such file",
	} {
		var said bytes.Buffer
		code := run(append(strings.Fields("mount "+flags), t.TempDir()), console{&said, &said})
		if code != exitUsage || !strings.Contains(said.String(), want) {
			t.Errorf("%s: exit code %d, %q; want %q", flags, code, &said, want)
		}
	}
}
