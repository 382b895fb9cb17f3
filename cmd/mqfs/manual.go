package main

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/spf13/pflag"
)

var manualCommand = command{
	name:     "manual",
	summary:  "print the man page",
	about:    "Prints the man page, in roff. The Debian package has it installed.",
	examples: "  mqfs manual | man -l -",
	define: func(*pflag.FlagSet) action {
		return func(_ string, con console) error { return con.print(manual()) }
	},
}

var (
	roffSpecials = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "~", `\(ti`, "`", `\(ga`)
	roffRequest  = regexp.MustCompile(`(?m)^\.`)
)

// roff makes text stand for itself in a man page.
func roff(text string) string { return roffRequest.ReplaceAllString(roffSpecials.Replace(text), `\&.`) }

// manual writes mqfs(1) from the command table.
func manual() string {
	var page strings.Builder
	line := func(format string, args ...any) { fmt.Fprintf(&page, format+"\n", args...) }
	item := func(term, text string) { line(".TP\n.B %s\n%s", roff(term), roff(text)) }
	example := func(text string) { line(".PP\n.EX\n%s\n.EE", roff(text)) }

	line(".TH MQFS 1 \"\" \"mqfs %s\"\n.nh\n.ad l", version())
	line(".SH NAME\nmqfs \\- %s\n.SH SYNOPSIS\n.nf", tagline)
	for _, c := range commands {
		line("%s", roff(c.usage()))
	}
	line("%s\n.fi", roff(helperUsage))
	line(".SH DESCRIPTION\nmqfs is %s.\nThe file README at the top of a mount describes every path in it.", tagline)
	example(overviewExamples)
	line(".SH COMMANDS")
	for _, c := range commands {
		line(".SS %s\n%s", roff(c.usage()), roff(c.about))
		for _, f := range c.flagDocs() {
			item(strings.TrimSpace(strings.Join(f.spellings(), ", ")+" "+f.value), f.usage)
		}
		example(c.examples)
	}
	line(".SH FSTAB\n%s", roff(helperAbout))
	example("  /var/lib/orders  /srv/orders  mqfs  nofail,retention=3d  0  0")
	line(".SH EXIT STATUS")
	item(fmt.Sprint(exitOK), "Success.")
	item(fmt.Sprint(exitFailure), "Failure. For check, also damage.")
	item(fmt.Sprint(exitUsage), "A bad command, flag or broker.conf. Nothing was touched.")
	line(".PP\nLike mount(8), mount.mqfs exits with %d for a bad option and %d for a failure.", helperExitUsage, helperExitFailure)
	line(".SH FILES")
	item(defaultConfig().store, "The default store.")
	item("/etc/default/mqfs", "The settings of mqfs.service.")
	item("/usr/share/doc/mqfs/", "The whole manual, starting with README.md.")
	line(".SH SEE ALSO\n.BR mount (8),\n.BR fstab (5),\n.BR fusermount3 (1)")
	return page.String()
}
