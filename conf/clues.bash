# bash completion for clues. Made by `python3 -m clues.cli.manual`; do not edit.

_clues() {
    local current=${COMP_WORDS[COMP_CWORD]} command=clues option= word words= takes=
    local -a config=()
    for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
        [[ $option == -c || $option == --config ]] && config=(-c "$word")
        if [[ -z $option ]]; then
            case "$command $word" in
                "clues demo" | \
                "clues init" | \
                "clues doctor" | \
                "clues serve" | \
                "clues status" | \
                "clues why" | \
                "clues history" | \
                "clues enable" | \
                "clues disable" | \
                "clues pause" | \
                "clues resume" | \
                "clues reload" | \
                "clues poweron" | \
                "clues poweroff" | \
                "clues maintain" | \
                "clues shed" | \
                "clues test-alert" | \
                "clues new-job" | \
                "clues heartbeat" | \
                "clues report" | \
                "clues simulate" | \
                "clues user" | \
                "clues user add" | \
                "clues user list" | \
                "clues user password" | \
                "clues user delete" | \
                "clues import" | \
                "clues files") command+=" $word" ;;
            esac
        fi
        option=
        case "$command $word" in
            *" -c" | *" --config" | \
            "clues init --manager" | \
            "clues doctor --cycle" | \
            "clues history --since" | \
            "clues history --limit" | \
            "clues disable --reason" | \
            "clues disable --for" | \
            "clues resume --timeout" | \
            "clues maintain --batch" | \
            "clues maintain --settle" | \
            "clues maintain --max-failures" | \
            "clues shed --at" | \
            "clues shed --for" | \
            "clues heartbeat --url" | \
            "clues heartbeat --token-file" | \
            "clues heartbeat --ca-file" | \
            "clues heartbeat --node" | \
            "clues heartbeat --work" | \
            "clues heartbeat --every" | \
            "clues report --since" | \
            "clues report --until" | \
            "clues report --html" | \
            "clues simulate --since" | \
            "clues simulate --cluster" | \
            "clues simulate --nodes" | \
            "clues simulate --cores" | \
            "clues simulate --jobs" | \
            "clues simulate --idle-time" | \
            "clues simulate --spare-nodes" | \
            "clues simulate --wait-weight" | \
            "clues simulate --busy-watts" | \
            "clues simulate --idle-watts" | \
            "clues simulate --off-watts" | \
            "clues simulate --price" | \
            "clues simulate --currency" | \
            "clues simulate --co2-per-kwh" | \
            "clues simulate --boot-time" | \
            "clues simulate --shutdown-time" | \
            "clues simulate --max-booting" | \
            "clues simulate --max-powering-off" | \
            "clues simulate --policy" | \
            "clues simulate --sleeping" | \
            "clues simulate --html" | \
            "clues import --state-dir") option=$word ;;
        esac
    done
    case "$command${option:+ $option}" in
        "clues") words="demo init doctor serve status why history enable disable pause resume reload poweron poweroff maintain shed test-alert new-job heartbeat report simulate user import files --help --version --config" takes= ;;
        "clues demo") words="--help --stay --config" takes= ;;
        "clues init --manager") words="" takes= ;;
        "clues init") words="--help --manager --config" takes= ;;
        "clues doctor --cycle") words="" takes=node ;;
        "clues doctor") words="--help --cycle --json --config" takes= ;;
        "clues serve") words="--help --config" takes= ;;
        "clues status") words="--help --watch --json --config" takes=node ;;
        "clues why") words="--help --json --config" takes=node ;;
        "clues history --since") words="" takes= ;;
        "clues history --limit") words="" takes= ;;
        "clues history") words="--help --since --limit --json --config" takes=node ;;
        "clues enable") words="--help --json --config" takes=node ;;
        "clues disable --reason") words="" takes= ;;
        "clues disable --for") words="" takes= ;;
        "clues disable") words="--help --json --reason --for --config" takes=node ;;
        "clues pause") words="--help --json --config" takes= ;;
        "clues resume --timeout") words="" takes= ;;
        "clues resume") words="--help --json --all-on --wait --timeout --force --config" takes= ;;
        "clues reload") words="--help --json --config" takes= ;;
        "clues poweron") words="--help --json --wait --config" takes=node ;;
        "clues poweroff") words="--help --json --wait --config" takes=node ;;
        "clues maintain --batch") words="" takes= ;;
        "clues maintain --settle") words="" takes= ;;
        "clues maintain --max-failures") words="" takes= ;;
        "clues maintain") words="--help --batch --settle --max-failures --start-over --json --config" takes=node ;;
        "clues shed --at") words="" takes= ;;
        "clues shed --for") words="" takes= ;;
        "clues shed") words="--help --at --for --end --json --config" takes= ;;
        "clues test-alert") words="--help --config" takes= ;;
        "clues new-job") words="--help --whole-cluster --no-wait --json --config" takes= ;;
        "clues heartbeat --url") words="" takes= ;;
        "clues heartbeat --token-file") words="" takes=path ;;
        "clues heartbeat --ca-file") words="" takes=path ;;
        "clues heartbeat --node") words="" takes= ;;
        "clues heartbeat --work") words="" takes= ;;
        "clues heartbeat --every") words="" takes= ;;
        "clues heartbeat") words="--help --url --token-file --ca-file --node --work --every --once --config" takes= ;;
        "clues report --since") words="" takes= ;;
        "clues report --until") words="" takes= ;;
        "clues report --html") words="" takes=path ;;
        "clues report") words="--help --since --until --json --csv --html --config" takes=node ;;
        "clues simulate --since") words="" takes= ;;
        "clues simulate --cluster") words="" takes=path ;;
        "clues simulate --nodes") words="" takes= ;;
        "clues simulate --cores") words="" takes= ;;
        "clues simulate --jobs") words="" takes= ;;
        "clues simulate --idle-time") words="" takes= ;;
        "clues simulate --spare-nodes") words="" takes= ;;
        "clues simulate --wait-weight") words="" takes= ;;
        "clues simulate --busy-watts") words="" takes= ;;
        "clues simulate --idle-watts") words="" takes= ;;
        "clues simulate --off-watts") words="" takes= ;;
        "clues simulate --price") words="" takes= ;;
        "clues simulate --currency") words="" takes= ;;
        "clues simulate --co2-per-kwh") words="" takes= ;;
        "clues simulate --boot-time") words="" takes= ;;
        "clues simulate --shutdown-time") words="" takes= ;;
        "clues simulate --max-booting") words="" takes= ;;
        "clues simulate --max-powering-off") words="" takes= ;;
        "clues simulate --policy") words="fixed adaptive always-on" takes= ;;
        "clues simulate --sleeping") words="drained schedulable" takes= ;;
        "clues simulate --html") words="" takes=path ;;
        "clues simulate") words="--help --from-slurm --since --cluster --nodes --cores --jobs --idle-time --spare-nodes --wait-weight --busy-watts --idle-watts --off-watts --price --currency --co2-per-kwh --boot-time --shutdown-time --max-booting --max-powering-off --policy --sleeping --compare --html --json --config" takes=path ;;
        "clues user") words="add list password delete --help --config" takes= ;;
        "clues user add") words="--help --password-stdin --read-only --config" takes= ;;
        "clues user list") words="--help --json --config" takes= ;;
        "clues user password") words="--help --password-stdin --config" takes= ;;
        "clues user delete") words="--help --config" takes= ;;
        "clues import --state-dir") words="" takes=path ;;
        "clues import") words="--help --state-dir --config" takes=path ;;
        "clues files") words="--help --config" takes= ;;
        *" -c" | *" --config") takes=path ;;
    esac
    [[ $current == -* ]] && takes=
    case $takes in
        path)
            compopt -o filenames 2>/dev/null
            mapfile -t COMPREPLY < <(compgen -f -- "$current") ;;
        node)
            # Names stay out of compgen -W, which would expand them.
            COMPREPLY=()
            while read -r word; do
                [[ $word == "$current"* ]] && COMPREPLY+=("$word")
            done < <(timeout 2 "${COMP_WORDS[0]}" "${config[@]}" status --json 2>/dev/null |
                sed -n '/^  "nodes"/,/^  ]/s/^ *"name": "\([A-Za-z0-9_.-]*\)",*$/\1/p') ;;
        *) mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current") ;;
    esac
}
complete -F _clues clues
