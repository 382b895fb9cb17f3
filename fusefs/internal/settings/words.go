package settings

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"strings"
	"syscall"
)

// A list is words with white space between them. A backslash makes the next character an ordinary one, as in a pattern.
var (
	word      = regexp.MustCompile(`(?s)(\\.|[^\s\p{Z}])+`)
	escaped   = regexp.MustCompile(`(?s)\\(.)`)
	special   = regexp.MustCompile(`[\s\p{Z}\\,;"'#]`)
	inPattern = regexp.MustCompile(`(?s)\\.|[\s\p{Z},;"'#]`)
	// otherSyntax matches what shows a list to be written in another way, which would be misread in silence.
	otherSyntax = regexp.MustCompile(`[,;]|^["'#]`)
	keyword     = regexp.MustCompile(`(?i)^(off|none|default)$`)
)

// splitWords reads a list. It may be empty, or say so with off or none.
func splitWords(text string, convert func(word string) (string, error)) (words []string, _ error) {
	if strings.EqualFold(text, "off") || strings.EqualFold(text, "none") {
		return nil, nil
	}
	for _, w := range word.FindAllString(text, -1) {
		if keyword.MatchString(w) {
			return nil, fmt.Errorf("%s must stand alone; for a name that is spelled so, put a backslash before it", w)
		}
		if otherSyntax.MatchString(escaped.ReplaceAllString(w, "x")) {
			return nil, errors.New("separate the items with spaces or line breaks, without quotes or comments; " +
				"put a backslash before a space, comma, semicolon, quote or # that is part of one")
		}
		w, err := convert(w)
		if err != nil {
			return nil, err
		}
		words = append(words, w)
	}
	return words, nil
}

// splitNames is splitWords for what is not a pattern, and so loses its backslashes.
func splitNames(text string, check func(string) error) ([]string, error) {
	return splitWords(text, func(word string) (string, error) {
		name := escaped.ReplaceAllString(word, "$1")
		return name, check(name)
	})
}

func joinWords(words []string) string {
	return join(words, func(w string) string { return special.ReplaceAllString(w, `\$0`) })
}

// joinPatterns keeps the backslashes that the patterns have.
func joinPatterns(patterns []string) string {
	return join(patterns, func(p string) string {
		return inPattern.ReplaceAllStringFunc(p, func(s string) string { return `\` + strings.TrimPrefix(s, `\`) })
	})
}

func join(words []string, escape func(string) string) string {
	texts := make([]string, len(words))
	for i, w := range words {
		if texts[i] = escape(w); keyword.MatchString(w) {
			texts[i] = `\` + w
		}
	}
	return strings.Join(texts, " ")
}

// CheckHold reports why a pattern cannot go in Values.Hold.
func CheckHold(glob string) error {
	if glob == "" || strings.ContainsAny(glob, "/\x00") {
		return errors.New("a pattern is matched against a file's name, so it cannot be empty or have a slash; use one such as '*.upload'")
	}
	if _, err := path.Match(glob, ""); err != nil {
		return fmt.Errorf("%w; close each [ and put a backslash before a literal one", err)
	}
	return nil
}

// isNamePart reports whether a text could be part of a name, and is not meant as a pattern.
func isNamePart(text string) bool {
	return text != "" && len(text) < syscall.NAME_MAX && !strings.ContainsAny(text, "/*\x00")
}

// CheckMarker reports why a suffix cannot be Values.Marker.
func CheckMarker(suffix string) error {
	if !isNamePart(suffix) {
		return errors.New("a marker is the ending added to a file's name, with no slash or star; use one such as .done")
	}
	return nil
}

func checkSuffix(suffix string) error {
	if !isNamePart(suffix) {
		return errors.New("give the endings that are added to a file's name, with no slash or star, such as .done .ok")
	}
	return nil
}

func checkFolder(name string) error {
	if !isNamePart(name) || name == "." || name == ".." {
		return errors.New("give the names of folders, with no slash or star, such as done archive")
	}
	return nil
}
