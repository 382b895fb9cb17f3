package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/pflag"
)

// command is one row of the command table.
type command struct {
	name     string
	operand  string // the name of its one argument; empty if it takes none
	summary  string
	about    string
	examples string
	// define adds the command's flags, and returns what runs once they are parsed.
	define func(*pflag.FlagSet) action
}

type action func(operand string, con console) error

var commands []command

// The table is filled here because two of its commands read it.
func init() {
	commands = []command{mountCommand, unmountCommand, checkCommand, repairCommand, versionCommand, completionCommand, manualCommand}
}

const (
	tagline     = "a durable message queue that you use as files"
	helpSummary = "show a command's flags, as in 'mqfs help mount'"
)

const overviewExamples = `  mqfs mount --daemon ~/mq
  mkdir ~/mq/topics/orders
  echo 'two teas' > ~/mq/topics/orders/append
  cat ~/mq/topics/orders/messages
  mqfs unmount ~/mq`

// dispatch runs the command that args name.
func dispatch(args []string, con console) error {
	if len(args) == 0 {
		return usagef("name a command\n\n%s", overview())
	}
	name, args := args[0], args[1:]
	if isHelp(name) {
		if len(args) == 0 || isHelp(args[0]) {
			con.say("%s", overview())
			return nil
		}
		name, args = args[0], []string{"--help"}
	}
	if name == "--version" {
		name = versionCommand.name
	}
	for _, c := range commands {
		if c.name == name {
			return c.run(args, con)
		}
	}
	if strings.HasPrefix(name, "-") {
		return usagef("the command comes before %s, as in 'mqfs mount [flags] MOUNTPOINT'; see 'mqfs help'", name)
	}
	return usagef("unknown command %q%s", name, hint(name, append(commandNames(), "help"), "mqfs help"))
}

func commandNames() (names []string) {
	for _, c := range commands {
		names = append(names, c.name)
	}
	return names
}

func isHelp(word string) bool { return word == "help" || word == "--help" || word == "-h" }

func newFlagSet(name string) *pflag.FlagSet {
	flags := pflag.NewFlagSet(name, pflag.ContinueOnError)
	flags.SortFlags = false
	flags.Usage = func() {}
	return flags
}

func (c command) flagSet() (*pflag.FlagSet, action) {
	flags := newFlagSet(c.name)
	return flags, c.define(flags)
}

func flagNames(flags *pflag.FlagSet, prefix string) (names []string) {
	flags.VisitAll(func(f *pflag.Flag) { names = append(names, prefix+f.Name) })
	return names
}

func isSwitch(f *pflag.Flag) bool { return f.NoOptDefVal != "" }

// flagDoc is a flag as the man page and the completions show it.
type flagDoc struct {
	name, short string
	value       string // such as DIR; empty for a switch
	usage       string
}

func (f flagDoc) spellings() []string {
	if f.short == "" {
		return []string{"--" + f.name}
	}
	return []string{"-" + f.short, "--" + f.name}
}

func (c command) flagDocs() (docs []flagDoc) {
	flags, _ := c.flagSet()
	flags.VisitAll(func(f *pflag.Flag) {
		value, usage := pflag.UnquoteUsage(f)
		if isSwitch(f) {
			value = ""
		}
		docs = append(docs, flagDoc{f.Name, f.Shorthand, value, usage})
	})
	return docs
}

func (c command) run(args []string, con console) error {
	flags, act := c.flagSet()
	err := flags.Parse(args)
	switch {
	case errors.Is(err, pflag.ErrHelp):
		const switchValue = "[=true|false]" // pflag shows it on every switch
		list := strings.ReplaceAll(flags.FlagUsagesWrapped(100), switchValue, strings.Repeat(" ", len(switchValue)))
		if list != "" {
			list = "Flags:\n" + list + "\n"
		}
		con.say("Usage: %s\n\n%s\n\n%sExamples:\n%s", c.usage(), c.about, list, c.examples)
		return nil
	case err != nil:
		return c.flagError(flags, err)
	case c.operand != "" && flags.Arg(0) == "":
		return usagef("%s is missing; usage: %s", c.operand, c.usage())
	}
	if want := len(strings.Fields(c.operand)); flags.NArg() > want {
		return usagef("unexpected argument %q; usage: %s", flags.Arg(want), c.usage())
	}
	return act(flags.Arg(0), con)
}

func (c command) flagError(flags *pflag.FlagSet, err error) error {
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok {
		return usageError{err}
	}
	typed := unknown.GetSpecifiedName()
	if letters := unknown.GetSpecifiedShortnames(); letters != "" {
		typed = letters // such as -daemon, with one dash
	}
	return usagef("%w%s", err, hint("--"+typed, flagNames(flags, "--"), "mqfs help "+c.name))
}

func (c command) usage() string {
	usage := "mqfs " + c.name
	if flags, _ := c.flagSet(); flags.HasFlags() {
		usage += " [flags]"
	}
	return strings.TrimSpace(usage + " " + c.operand)
}

func overview() string {
	var list strings.Builder
	for _, c := range completable() {
		fmt.Fprintf(&list, "  %-11s %s\n", c.name, c.summary)
	}
	return "mqfs is " + tagline + ".\n\nUsage: mqfs COMMAND [flags]\n\nCommands:\n" + list.String() + "\nExamples:\n" + overviewExamples
}

// hint ends the complaint about a mistyped word, with the nearest known one or else the way to help.
func hint(typed string, known []string, help string) string {
	best, least := "", 3
	for _, word := range known {
		// On a tie the longer word wins: "umount" lacks a letter more likely than it has one too many.
		if d := editDistance(strings.ToLower(typed), word); d < least || d == least && best != "" && len(word) > len(best) {
			best, least = word, d
		}
	}
	if best == "" {
		return fmt.Sprintf("; see '%s'", help)
	}
	return fmt.Sprintf("; did you mean %s?", best)
}

// editDistance counts the bytes to insert, delete or replace to turn a into b.
func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
