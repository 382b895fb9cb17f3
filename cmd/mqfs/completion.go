package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

var completionCommand = command{
	name:    "completion",
	operand: "SHELL",
	summary: "print the completions for bash, zsh or fish",
	about:   "Prints the completions for bash, zsh or fish. The Debian package has them installed.",
	examples: `  source <(mqfs completion bash)
  mqfs completion zsh > "${fpath[1]}/_mqfs"
  mqfs completion fish > ~/.config/fish/completions/mqfs.fish`,
	define: func(*pflag.FlagSet) action {
		return func(shell string, con console) error {
			script, ok := completionScripts[shell]
			if !ok {
				return usagef("there are no completions for %q; give bash, zsh or fish", shell)
			}
			return con.print(script())
		}
	},
}

var completionScripts map[string]func() string

func init() {
	completionScripts = map[string]func() string{"bash": bashCompletion, "zsh": zshCompletion, "fish": fishCompletion}
}

// An offer is how each shell lists the candidates for a value: as arguments of compgen,
// as an action of _arguments, and as arguments of complete.
type offer struct{ bash, zsh, fish string }

func offerWords(words ...string) offer {
	list := strings.Join(words, " ")
	return offer{"-W '" + list + "'", "(" + list + ")", "-f -a '" + list + "'"}
}

// offerFor goes by the name that the help gives a value. A flag's own name tells apart those called NAME.
func offerFor(value, flag string) offer {
	switch {
	case value == "DIR" || value == "MOUNTPOINT":
		return offer{"-d", "_files -/", "-f -a '(__fish_complete_directories)'"}
	case value == "FILE":
		return offer{"-f", "_files", "-F"}
	case value == "SHELL":
		return offerWords(slices.Sorted(maps.Keys(completionScripts))...)
	case value == "COMMAND":
		return offerWords(commandNames()...)
	case flag == "flush":
		return offerWords("sync", "async")
	case flag == "group":
		return offer{"-g", "_groups", "-f -a '(__fish_complete_groups)'"}
	}
	return offer{"-W ''", " ", "-f"}
}

// completable is the command table with a row for help, which dispatch handles by itself.
func completable() []command {
	help := command{name: "help", operand: "COMMAND", summary: helpSummary, define: func(*pflag.FlagSet) action { return nil }}
	return append(slices.Clone(commands), help)
}

// singleQuoted is a word that zsh and fish take literally.
func singleQuoted(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

func bashCompletion() string {
	var cases strings.Builder
	for _, c := range completable() {
		names := []string{"--help"}
		for _, f := range c.flagDocs() {
			names = append(names, f.spellings()...)
			if f.value != "" {
				fmt.Fprintf(&cases, "\t%s,--%s,*) offer=(%s) ;;\n", c.name, f.name, offerFor(f.value, f.name).bash)
			}
		}
		fmt.Fprintf(&cases, "\t%s,*,-*) offer=(%s) ;;\n", c.name, offerWords(names...).bash)
		fmt.Fprintf(&cases, "\t%s,*) offer=(%s) ;;\n", c.name, offerFor(c.operand, "").bash)
	}
	return `_mqfs() {
	local word=$2 before=$3 command=${COMP_WORDS[1]} offer=(-W '')
	[[ $before == = ]] && before=${COMP_WORDS[COMP_CWORD - 2]} # bash splits --flag=value in three
	[[ $word == = ]] && word=
	((COMP_CWORD == 1)) && command=
	case $command,$before,$word in
	,*,-*) offer=(-W '--help --version') ;;
	,*) offer=(` + offerWords(append(commandNames(), "help")...).bash + `) ;;
` + cases.String() + `	esac
	[[ $offer == -[df] ]] && compopt -o filenames 2> /dev/null
	mapfile -t COMPREPLY < <(compgen "${offer[@]}" -- "$word")
}
complete -F _mqfs mqfs
`
}

func zshCompletion() string {
	inBrackets := strings.NewReplacer("[", `\[`, "]", `\]`, ":", `\:`)
	var names, cases strings.Builder
	for _, c := range completable() {
		fmt.Fprintf(&names, "\t%s\n", singleQuoted(c.name+":"+c.summary))
		specs := []string{"'--help[show flags and examples]'"}
		for _, f := range c.flagDocs() {
			for _, spelling := range f.spellings() {
				spec := fmt.Sprintf("*%s[%s]", spelling, inBrackets.Replace(f.usage))
				if f.value != "" {
					spec = fmt.Sprintf("*%s=[%s]:%s:%s", spelling, inBrackets.Replace(f.usage), inBrackets.Replace(f.value), offerFor(f.value, f.name).zsh)
				}
				specs = append(specs, singleQuoted(spec))
			}
		}
		if c.operand != "" {
			specs = append(specs, singleQuoted(":"+c.operand+":"+offerFor(c.operand, "").zsh))
		}
		fmt.Fprintf(&cases, "%s)\n\t_arguments \\\n\t\t%s ;;\n", c.name, strings.Join(specs, " \\\n\t\t"))
	}
	return `#compdef mqfs
local -a mqfs_commands=(
` + names.String() + `)
if ((CURRENT == 2)); then
	_describe command mqfs_commands
	return
fi
shift words
((CURRENT--))
case $words[1] in
` + cases.String() + "esac\n"
}

func fishCompletion() string {
	var script strings.Builder
	script.WriteString("complete -c mqfs -f\n")
	for _, c := range completable() {
		fmt.Fprintf(&script, "complete -c mqfs -n __fish_use_subcommand -a %s -d %s\n", c.name, singleQuoted(c.summary))
		within := fmt.Sprintf(`complete -c mqfs -n 'contains -- %s (commandline -opc)[2]'`, c.name)
		if c.operand != "" {
			fmt.Fprintf(&script, "%s %s\n", within, offerFor(c.operand, "").fish)
		}
		for _, f := range c.flagDocs() {
			fmt.Fprintf(&script, "%s -l %s -d %s", within, f.name, singleQuoted(f.usage))
			if f.short != "" {
				script.WriteString(" -s " + f.short)
			}
			if f.value != "" {
				script.WriteString(" -r " + offerFor(f.value, f.name).fish)
			}
			script.WriteString("\n")
		}
	}
	return script.String()
}
