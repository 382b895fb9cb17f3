package main

import (
	"os"
)

// planUniqueKeys shows what looking for duplicates costs a bulk writer whose keys are all new.
func planUniqueKeys(b *bench) ([]side, error) {
	l, err := b.newKeyedLoad()
	if err != nil {
		return nil, err
	}
	repeats, err := b.writeFile(lines{min(l.count, 1000), l.size}.writeKeyed)
	b.note("No key comes twice while the time is taken. The first lines are then sent again, and must not be stored.")
	unique := func(b *bench) (float64, error) {
		d, took, err := l.catAfter(b, "async", func(d *daemon) error {
			return os.WriteFile(d.path(bulkTopic, "settings/unique-keys"), []byte("1h\n"), 0)
		})
		if err != nil {
			return 0, err
		}
		if _, err := timed(bash(`exec cat "$1" > "$2"`, repeats, d.path("json", bulkTopic, "append"))); err != nil {
			return 0, err
		}
		return l.rate(took), l.check(d)
	}
	return []side{{name: "on", measure: unique}, {name: "off", measure: l.catAsync}}, err
}
