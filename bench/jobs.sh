#!/usr/bin/env bash
# The cycle of a job from a shell. jobRunner in jobs.go gives the arguments and the output.
set -euo pipefail
where=$2

# Each of these takes a body through the cycle, and sets body to what it has read.
mqfs() {
	local job mine=$where/groups/g/t/claimed/$$
	echo "$1" > "$where/topics/t/append"
	for job in "$where"/groups/g/t/pending/*; do
		mv "$job" "$mine"
		read -r body < "$mine" || true # a body has no newline
		rm "$mine"
	done
}

redis() {
	local reply cli=(redis-cli -h 127.0.0.1 -p "$where" -e --raw)
	"${cli[@]}" XADD t '*' body "$1" > /dev/null
	mapfile -t reply < <("${cli[@]}" XREADGROUP GROUP g $$ COUNT 1 STREAMS t '>') # stream, id, field, value
	body=${reply[3]}
	"${cli[@]}" XACK t g "${reply[1]}" > /dev/null
}

mapfile -t jobs
bodies=() began=${EPOCHREALTIME//[.,]/}
for job in "${jobs[@]}"; do
	"$1" "$job"
	bodies+=("$body")
done
printf '%s\n' "${bodies[@]}" "$((${EPOCHREALTIME//[.,]/} - began))e-6"
