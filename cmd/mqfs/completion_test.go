package main

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

func TestManualAndCompletionsHaveEveryFlagOfTheHelp(t *testing.T) {
	for line, prefix := range map[string]string{"manual": "--", "completion bash": "--", "completion zsh": "--", "completion fish": "-l "} {
		_, text := say(strings.Fields(line)...)
		text = strings.ReplaceAll(text, `\-`, "-")
		for _, name := range commandNames() {
			_, help := say("help", name)
			for _, flag := range regexp.MustCompile(`(?m)^ +(?:-., )?--([a-z-]+)`).FindAllStringSubmatch(help, -1) {
				if !strings.Contains(text, prefix+flag[1]) {
					t.Errorf("mqfs %s lacks %s --%s", line, name, flag[1])
				}
			}
		}
	}
}

func TestBashCompletes(t *testing.T) {
	_, script := say("completion", "bash")
	for words, want := range map[string]string{
		"mqfs un":                "unmount",
		"mqfs --v":               "--version",
		"mqfs help rep":          "repair",
		"mqfs mount --ret":       "--retry-delay --retention",
		"mqfs check --ret":       "",
		"mqfs mount --flush a":   "async",
		"mqfs mount --flush = s": "sync",
		"mqfs mount --store /pr": "/proc",
		"mqfs unmount -f /pr":    "/proc",
		"mqfs completion z":      "zsh",
	} {
		code := script + `COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _mqfs mqfs "${@: -1}" "${@: -2:1}"; echo -n "${COMPREPLY[@]}"`
		got, err := exec.Command("bash", append([]string{"-c", code, "bash"}, strings.Fields(words)...)...).CombinedOutput()
		if err != nil || string(got) != want {
			t.Errorf("%s: %q, %v; want %q", words, got, err, want)
		}
	}
}
