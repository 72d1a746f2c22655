# Bash reads this file as it starts. The trap below keeps gpu-test on PYTHONPATH in scripts that
# replace that variable. A virtual environment needs the trap, because it ignores PYTHONUSERBASE.
{
    __gpu_test_site=${BASH_SOURCE[0]%/*}
    __gpu_test_own= __gpu_test_was_exported= __gpu_test_wrapped= __gpu_test_is_in_handler=

    # Its arguments are the script's own, and then `$_`.
    __gpu_test_keep() {
        # The trap also fires in the subshells that it starts.
        [[ -z ${__gpu_test_is_in_trap-} ]] || return 0
        local __gpu_test_is_in_trap=1
        case $__gpu_test_wrapped:${FUNCNAME[1]-} in
        :*) ;;
        *:__gpu_test_run | *:"$__gpu_test_wrapped") return 0 ;;
        *) unset -f -- "$__gpu_test_wrapped" && __gpu_test_wrapped= ;;
        esac
        case $__gpu_test_is_in_handler:${FUNCNAME[1]-} in
        -:*) __gpu_test_is_paused=1 ;;
        :trap | :__gpu_test_set_handler) return 0 ;;
        esac
        case $__gpu_test_is_in_handler" $BASH_COMMAND" in
        -*) ;;
        " trap "*) __gpu_test_before_trap || __gpu_test_is_paused=for-good ;;
        " builtin trap "[!-]* | " command trap "[!-]*) __gpu_test_is_paused=for-good ;;
        # The command names the variable, or may do so through another one.
        *PYTHONPATH* | *'${!'* | " export"*" "[\$\"]* | " declare"*" "[\$\"]* | " unset "[\$\"]*)
            __gpu_test_hide "${@:1:$#-1}" && return 0
            ;;
        *'$@'*) [[ " ${*:1:$#-1}" == *" PYTHONPATH="* ]] && __gpu_test_hide "${@:1:$#-1}" && return 0 ;;
        esac
        __gpu_test_add || :
    }

    # In a script's own handler, a bare `exit` or `return` gives the status from before the handler. Bash
    # forgets that status whenever another trap fires, so ours has to pause while such a handler runs.
    # This fails if that cannot be arranged.
    __gpu_test_before_trap() {
        case " ${BASH_COMMAND##*[\'\"]}" in
        # With functrace, that trap would also fire as each function that is called returns. And without,
        # ours would miss the handlers that functions set.
        *" RETURN"*) set +o functrace && return 1 ;;
        *" DEBUG"*) return 0 ;;
        esac
        case $BASH_COMMAND in "trap -"[!-]* | "trap -- - "*) return 0 ;; esac
        [[ ! -o posix ]] && ! declare -F trap >/dev/null && __gpu_test_define trap __gpu_test_set_handler
    }

    # Makes $1 a function that runs the words $2 with its arguments. After `&&`, a failure does not fire
    # an ERR trap once for each of our functions.
    __gpu_test_define() {
        local __aside=
        # Standard error is set aside, since `set -x` would show our functions there.
        [[ ! -o xtrace ]] || __aside='97>&2 2>/dev/null'
        eval "function $1 { $2 \"\$@\" && :; } $__aside" && export -nf -- "$1"
    }

    __gpu_test_set_handler() {
        unset -f trap
        [[ ${1-} != -- ]] || shift
        # A command would change `$?` and PIPESTATUS, so a redirection tells of the handler's start.
        local __mark=' 98>&${__gpu_test_is_in_handler:=-}; { __gpu_test_resume "${_-}"; } 2>/dev/null'
        # Scripts add to a handler by reading it back, and often expect it on one line.
        local __handler=${1-} __end=';'
        __handler=${__handler//"$__mark"/}
        __handler=${__handler%"${__handler##*[![:space:]]}"}
        case $__handler in *[\;\&] | *[#$'\n']*) __end=$'\n:;' ;; esac
        if [[ $# -gt 1 && $__handler == *[![:digit:]-]* ]]; then
            set -- "{ $__handler$__end }$__mark" "${@:2}"
        fi
        if [[ -o xtrace ]]; then builtin trap -- "$@" 2>&97 && :; else builtin trap -- "$@" && :; fi
    }

    __gpu_test_resume() {
        __gpu_test_is_in_handler=
        [[ ${__gpu_test_is_paused-} != 1 ]] || __gpu_test_begin
    }

    __gpu_test_is_exported() {
        [[ $(declare -p PYTHONPATH 2>/dev/null || :) == "declare -x "* ]]
    }

    # Notes how the script has the variable. Programs must not see a value that it has not exported.
    __gpu_test_add() {
        # The subshell fails if the variable is read-only.
        [[ :${PYTHONPATH-}: != *:"$__gpu_test_site":* ]] && (PYTHONPATH=) || return
        __gpu_test_own=${PYTHONPATH+=$PYTHONPATH} __gpu_test_was_exported=
        if __gpu_test_is_exported; then
            # With `export`, the value of `PYTHONPATH=src function` would outlast that function.
            PYTHONPATH=$__gpu_test_site${PYTHONPATH:+:$PYTHONPATH} __gpu_test_was_exported=1
        else
            export PYTHONPATH=$__gpu_test_site
        fi
    }

    # Lets the command see the script's own value, as `${PYTHONPATH:-src}` has to. Fails if a program
    # would then lack our folder. Its arguments are the script's own.
    __gpu_test_hide() {
        # Without functrace, the trap would not fire in a function or a subshell.
        [[ -o functrace ]] || return
        set -- "$(__gpu_test_program "$@")"
        case $1:$(type -t -- "$1" || :) in
        exec:builtin | command:builtin | *:file) __gpu_test_wrap "$1" || return ;;
        # It may be on the command's own PATH, or be a word of a value that has been split.
        ?*:) __gpu_test_wrap "$1" || : ;;
        esac
        [[ :${PYTHONPATH-}: == *:"$__gpu_test_site":* ]] && (PYTHONPATH=) || return 0
        local __own=:$PYTHONPATH:
        __own=${__own/":$__gpu_test_site:"/:}
        __own=${__own#:}
        if [[ -n $__own ]]; then
            PYTHONPATH=${__own%:}
        elif [[ -n $__gpu_test_own ]]; then
            PYTHONPATH=${__gpu_test_own#=}
            [[ -n $__gpu_test_was_exported ]] || export -n PYTHONPATH
        else
            unset PYTHONPATH
            [[ -z $__gpu_test_was_exported ]] || export PYTHONPATH
        fi
    }

    # Prints the command's program, or nothing if it only sets variables. This runs in a subshell and
    # leaves out the command's own substitutions, so expanding its words has no effect.
    __gpu_test_program() {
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
        eval "__words=($__line)"
        for __word in "${__words[@]}"; do
            [[ $__word == *=* ]] || { printf %s "$__word" && return; }
        done
    }

    # In `PYTHONPATH=src python`, the variable is set after the trap. So until the next command, the
    # program's name is that of a function, which adds our folder for that program alone.
    __gpu_test_wrap() {
        case $1 in
        *[![:alnum:]_./+@-]*) return 1 ;;
        *[![:alnum:]_]*) [[ ! -o posix ]] || return ;;
        esac
        __gpu_test_shell=${BASHPID-}
        __gpu_test_define "$1" "__gpu_test_run $1" && __gpu_test_wrapped=$1
    }

    __gpu_test_run() {
        # The program would be given a local that has the name of an exported variable.
        local __word __words=() __is_after_env= __path=$__gpu_test_site
        for __word; do
            case $__is_after_env$__word in
            env | */env) __is_after_env=1 ;;
            1PYTHONPATH=) __word+=$__gpu_test_site __is_after_env= ;;
            1PYTHONPATH=*) __word=PYTHONPATH=$__gpu_test_site:${__word#*=} __is_after_env= ;;
            esac
            __words+=("$__word")
        done
        # Where bash has forked for this command, as for `&`, the program has to keep that pid.
        if [[ ${BASHPID-} != "$__gpu_test_shell" && $1 != exec && $1 != command ]]; then
            __words=(exec "${__words[@]}")
        fi
        if [[ -n ${PYTHONPATH-} ]] && __gpu_test_is_exported; then __path+=:$PYTHONPATH; fi
        if ! (PYTHONPATH=) 2>/dev/null; then
            builtin command "${__words[@]}" && :
        elif [[ -o xtrace ]]; then
            PYTHONPATH=$__path builtin command "${__words[@]}" 2>&97 97>&- && :
        else
            PYTHONPATH=$__path builtin command "${__words[@]}" && :
        fi
    }

    __gpu_test_begin() {
        __gpu_test_is_paused=
        # The last argument is what `$_` is afterwards.
        builtin trap '{ __gpu_test_keep ${1+"$@"} "${_-}"; [[ -z $__gpu_test_is_paused ]] || builtin trap - DEBUG; } 2>/dev/null' DEBUG
    }

    set -o functrace
    __gpu_test_begin
} 2>/dev/null
if [ -r "${GPU_TEST_OWN_BASH_ENV-}" ]; then . "$GPU_TEST_OWN_BASH_ENV"; fi
