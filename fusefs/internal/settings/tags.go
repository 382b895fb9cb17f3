package settings

import (
	"errors"
	"slices"
	"strings"

	"mqfs/layout"
)

// Tags is the name of the setting that has a subscription skip messages.
const Tags = "tags"

// everyTag is how Tags reads when it lets every message through.
const everyTag = "all"

// meansEveryTag also knows RocketMQ's way to say it.
func meansEveryTag(word string) bool { return isWord(word, everyTag) || word == "*" }

func parseTags(text string, into *Values) (err error) {
	switch {
	case meansEveryTag(text):
		into.Tags = nil
		return nil
	case text == "" || isWord(text, "none"):
		return errors.New("give the tags to deliver, such as red green, or all")
	}
	into.Tags, err = splitWords(text, func(word string) (string, error) {
		switch plain := escaped.ReplaceAllString(word, "x"); {
		case meansEveryTag(word):
			return "", errors.New(word + " must stand alone; for a tag that is spelled so, put a backslash before it")
		case strings.ContainsAny(plain, "|*"):
			return "", errors.New("give whole tags with spaces between, and no || or pattern; put a backslash before a | or * that is part of one")
		}
		return string(layout.AppendEscapedText(nil, []byte(escaped.ReplaceAllString(word, "$1")))), nil
	})
	slices.Sort(into.Tags)
	into.Tags = slices.Compact(into.Tags)
	return err
}

var tagEscaper = strings.NewReplacer("|", `\|`, "*", `\*`)

func formatTags(v *Values) string {
	if len(v.Tags) == 0 {
		return everyTag
	}
	return join(v.Tags, func(tag string) string {
		if isWord(tag, everyTag) {
			return `\` + tag
		}
		return tagEscaper.Replace(special.ReplaceAllString(tag, `\$0`))
	})
}
