# Bash reads this file as it starts. The trap below keeps gpu-test on PYTHONPATH in scripts that
# replace that variable. A virtual environment needs the trap, because it ignores PYTHONUSERBASE.
# No name here has "test" in it, since scripts look for their own test functions by that.
{
    __gt_first_word=${_-} __gt_text=${BASH_EXECUTION_STRING-}
    [[ -n $__gt_text || $0 == *bash || ! -f $0 ]] || __gt_text=$(<"$0")
    # No trap is wholly unseen. So a script gets none unless it names the variable, runs other text, or
    # may set a variable whose name it computes.
    __gt_signs=$'PYTHON|source|eval|allexport|set -[a-z]*a|(^|[^[:alnum:]_./-])\\. '
    __gt_signs+=$'|(export|declare|typeset|unset|env)( [^\n]*)? "?[$`\\]'
    # Our own option comes along if a script has exported its options.
    [[ ! -o functrace || $(declare -p SHELLOPTS) != "declare -"*x*" SHELLOPTS="* ]] || set +o functrace
} 2>/dev/null
# The text does not show what inherited functions or the user's own start-up file do.
if [[ -z $__gt_text || $__gt_text =~ $__gt_signs || -n ${GPU_TEST_OWN_BASH_ENV-} ]] ||
    [[ :${PYTHONPATH-}: != *:"${BASH_SOURCE[0]%/*}":* ]] || compgen -A function >/dev/null; then {
    __gt_site=${BASH_SOURCE[0]%/*}
    __gt_own= __gt_was_exported= __gt_wrapped= __gt_handlers=0

    # Its arguments are the script's own, and then `$_`.
    __gt_keep() {
        # The trap also fires in the subshells that it starts.
        [[ -z ${__gt_is_in_trap-} ]] || return 0
        local __gt_is_in_trap=1
        case $__gt_wrapped:${FUNCNAME[1]-} in
        :*) ;;
        *:__gt_run | *:"$__gt_wrapped") return 0 ;;
        *) unset -f -- "$__gt_wrapped" && __gt_wrapped= ;;
        esac
        if ((__gt_handlers)); then
            __gt_is_paused=1
            __gt_add || :
            return 0
        fi
        case ${FUNCNAME[1]-} in trap | __gt_set_handler) return 0 ;; esac
        case $BASH_COMMAND in
        "set -- "*) ;;
        "set -"*T* | "set "*"o functrace"* | "shopt "*extdebug*) __gt_has_own_functrace=1 ;;
        esac
        case " ${BASH_COMMAND#\\}" in
        " trap "*) __gt_before_trap || __gt_is_paused=for-good ;;
        " builtin trap -"[!-]* | " command trap -"[!-]*) ;;
        " builtin trap "* | " command trap "*) __gt_is_paused=for-good ;;
        # The command names the variable, or may do so through another one.
        *PYTHONPATH* | *'${!'* | " export"*" "[\$\"]* | " declare"*" "[\$\"]* | " unset "[\$\"]*)
            __gt_hide "${@:1:$#-1}" && return 0
            ;;
        *'$@'*) [[ ${*:1:$#-1} == *PYTHONPATH=* ]] && __gt_hide "${@:1:$#-1}" && return 0 ;;
        esac
        __gt_add || :
    }

    # In a script's own handler, a bare `exit` or `return` gives the status from before the handler. Bash
    # forgets that status whenever another trap fires, so ours has to pause while such a handler runs.
    # This fails if that cannot be arranged.
    __gt_before_trap() {
        local __signals=${BASH_COMMAND%[\'\"]}
        __signals=" ${__signals##*[\'\"]} "
        case $BASH_COMMAND in "trap -"[!-]* | "trap -- - "*) return 0 ;; *"trap "*[![:alnum:]]*) ;; *) return 0 ;; esac
        case $__signals in
        # With functrace, these would also fire in functions and in `$(…)`. And without, our trap would
        # miss the handlers that functions set.
        *" RETURN "* | *" return " | *" DEBUG "* | *" debug ")
            [[ -n ${__gt_has_own_functrace-} ]] || set +o functrace
            return 1
            ;;
        esac
        [[ ! -o posix ]] && ! declare -F trap >/dev/null && __gt_define trap __gt_set_handler
    }

    # Makes $1 a function that runs the words $2 with its arguments. After `&&`, a failure does not fire
    # an ERR trap once for each of our functions.
    __gt_define() {
        local __aside=
        # Standard error is set aside, since `set -x` would show our functions there.
        [[ ! -o xtrace ]] || __aside='97>&2 2>/dev/null'
        eval "function $1 { $2 \"\$@\" && :; } $__aside" && export -nf -- "$1"
    }

    __gt_set_handler() {
        unset -f trap
        [[ ${1-} != -- ]] || shift
        # A command would change `$?` and PIPESTATUS, so a redirection tells of the handler's start.
        local __mark=' 98>&${__gt_nothing[++__gt_handlers]:--}; { __gt_resume "${_-}"; } 2>/dev/null'
        # Scripts add to a handler by reading it back, and often expect it on one line.
        local __handler=${1-} __end=';'
        __handler=${__handler//"$__mark"/}
        __handler=${__handler%"${__handler##*[![:space:]]}"}
        case $__handler in *[\;\&] | *[#$'\n']*) __end=$'\n:;' ;; esac
        # Our trap pauses as it first fires, which it would do only in the subshell.
        [[ ${__handler//[[:space:]]/} != \(* ]] || __handler="__gt_keep_status && :; $__handler"
        if [[ $# -gt 1 && $__handler == *[![:digit:]-]* ]]; then
            set -- "{ $__handler$__end }$__mark" "${@:2}"
        fi
        if [[ -o xtrace ]]; then builtin trap -- "$@" 2>&97 && :; else builtin trap -- "$@" && :; fi
    }

    __gt_keep_status() { return $?; }

    __gt_resume() {
        ((--__gt_handlers)) || [[ ${__gt_is_paused-} != 1 ]] || __gt_begin
    }

    __gt_is_exported() {
        [[ $(declare -p PYTHONPATH 2>/dev/null || :) == "declare -x "* ]]
    }

    # Notes how the script has the variable. Programs must not see a value that it has not exported.
    __gt_add() {
        # The subshell fails if the variable is read-only.
        [[ :${PYTHONPATH-}: != *:"$__gt_site":* ]] && (PYTHONPATH=) || return
        __gt_own=${PYTHONPATH+=$PYTHONPATH} __gt_was_exported=
        if __gt_is_exported; then
            # With `export`, the value of `PYTHONPATH=src function` would outlast that function.
            PYTHONPATH=$__gt_site${PYTHONPATH:+:$PYTHONPATH} __gt_was_exported=1
        else
            export PYTHONPATH=$__gt_site
        fi
    }

    # Lets the command see the script's own value, as `${PYTHONPATH:-src}` has to. Fails if a program
    # would then lack our folder. Its arguments are the script's own.
    __gt_hide() {
        # Without functrace, the trap would not fire in a function or a subshell.
        [[ -o functrace ]] || return
        set -- "$(__gt_program "$@")"
        case $1:$(builtin type -t -- "$1" || :):$BASH_COMMAND in
        # A function would undo the redirections.
        exec:builtin:"exec "[0-9\<\>\&\{]*) ;;
        exec:builtin:* | command:builtin:* | "$1":file:*) __gt_wrap "$1" || return ;;
        :*) ;;
        # It may be on the command's own PATH.
        "$1"::*) __gt_wrap "$1" || : ;;
        esac
        [[ :${PYTHONPATH-}: == *:"$__gt_site":* ]] && (PYTHONPATH=) || return 0
        local __own=:$PYTHONPATH:
        __own=${__own/":$__gt_site:"/:}
        __own=${__own#:}
        if [[ -n $__own ]]; then
            PYTHONPATH=${__own%:}
        elif [[ -n $__gt_own ]]; then
            PYTHONPATH=${__gt_own#=}
            [[ -n $__gt_was_exported ]] || export -n PYTHONPATH
        else
            unset PYTHONPATH
            [[ -z $__gt_was_exported ]] || export PYTHONPATH
        fi
    }

    # Prints the command's program, or nothing if it only sets variables. This runs in a subshell and
    # leaves out the command's own substitutions, so expanding its words has no effect.
    __gt_program() {
        local __line=$BASH_COMMAND __rest __word
        set +eu -f
        builtin trap - ERR
        while [[ $__line == *\`*\`* ]]; do
            __rest=${__line#*\`}
            __line=${__line%%\`*}${__rest#*\`}
        done
        while [[ $__line == *\(* ]]; do
            __rest=${__line##*\(}
            __line=${__line%\(*}
            __line=${__line%\$}${__rest#*\)}
        done
        __line=${__line//[\<\>\&\|\;\`\)]/_}
        # The value of an assignment is not split, but `$COMMAND` may be.
        IFS= eval "__words=($__line)"
        for __word in "${__words[@]}"; do
            [[ -e $__word ]] || IFS=$' \t\n' read -r __word __rest <<<"$__word"
            [[ -n $__word && $__word != *=* ]] || continue
            printf %s "$__word"
            return
        done
    }

    # In `PYTHONPATH=src python`, the variable is set after the trap. So until the next command, the
    # program's name is that of a function, which adds our folder for that program alone.
    __gt_wrap() {
        case $1 in
        *[![:alnum:]_./+@%,~-]*) return 1 ;;
        *[![:alnum:]_]*) [[ ! -o posix ]] || return ;;
        esac
        __gt_shell=${BASHPID-}
        __gt_define "$1" "__gt_run $1" && __gt_wrapped=$1
    }

    __gt_run() {
        # The program would be given a local that has the name of an exported variable.
        local __word __words=() __is_after_env= __path=$__gt_site
        for __word; do
            case $__is_after_env$__word in
            env | */env) __is_after_env=1 ;;
            1PYTHONPATH=) __word+=$__gt_site __is_after_env= ;;
            1PYTHONPATH=*) __word=PYTHONPATH=$__gt_site:${__word#*=} __is_after_env= ;;
            esac
            __words+=("$__word")
        done
        # Where bash has forked for this command, as for `&`, the program has to keep that pid.
        if [[ ${BASHPID-} != "$__gt_shell" && $1 != exec && $1 != command ]]; then
            __words=(exec "${__words[@]}")
        fi
        if [[ -n ${PYTHONPATH-} ]] && __gt_is_exported; then __path+=:$PYTHONPATH; fi
        if ! (PYTHONPATH=) 2>/dev/null; then
            builtin command "${__words[@]}" && :
        elif [[ -o xtrace ]]; then
            PYTHONPATH=$__path builtin command "${__words[@]}" 2>&97 97>&- && :
        else
            PYTHONPATH=$__path builtin command "${__words[@]}" && :
        fi
    }

    __gt_begin() {
        __gt_is_paused=
        # The last argument is what `$_` is afterwards.
        builtin trap '{ __gt_keep ${1+"$@"} "${_-}"; [[ -z $__gt_is_paused ]] || builtin trap - DEBUG; } 2>/dev/null' DEBUG
    }

    [[ ! -o functrace ]] || __gt_has_own_functrace=1
    set -o functrace
    __gt_begin
} 2>/dev/null; fi
unset __gt_text __gt_signs
# By `$_`, a script may tell whether it has been sourced.
if [ -r "${GPU_TEST_OWN_BASH_ENV-}" ]; then . "$GPU_TEST_OWN_BASH_ENV"; else : "$__gt_first_word"; fi
