package main

import (
	"runtime"
	"runtime/debug"

	"github.com/spf13/pflag"

	"mqfs/engine"
)

var versionCommand = command{
	name:     "version",
	summary:  "show the version of mqfs and of its store format",
	about:    "Shows the version of this build, and the newest store format that it opens.",
	examples: "  mqfs --version",
	define: func(*pflag.FlagSet) action {
		return func(_ string, con console) error {
			con.say("mqfs %s (store format %d, %s, %s/%s)", version(), engine.FormatVersion, runtime.Version(), runtime.GOOS, runtime.GOARCH)
			return nil
		}
	},
}

// version is the git tag or commit that go build found.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
