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
        case :${PYTHONPATH-}: in
        *:"$__gpu_test_site":*) ;;
        # The subshell fails if the variable is read-only.
        *) (PYTHONPATH=) && __gpu_test_add ;;
        esac
        case $__gpu_test_wrapped:${FUNCNAME[1]-} in
        :*) ;;
        *:__gpu_test_run | *:"$__gpu_test_wrapped") return 0 ;;
        *) unset -f -- "$__gpu_test_wrapped" && __gpu_test_wrapped= ;;
        esac
        if [[ -n ${__gpu_test_is_in_handler-} ]]; then
            __gpu_test_is_paused=1
            return 0
        fi
        case ${FUNCNAME[1]-} in trap | __gpu_test_set_handler) return 0 ;; esac
        case " $BASH_COMMAND" in
        " trap "*) __gpu_test_before_trap || __gpu_test_is_paused=for-good ;;
        " builtin trap "[!-]* | " command trap "[!-]*) __gpu_test_is_paused=for-good ;;
        # The command names the variable, or may do so through another one.
        *PYTHONPATH* | *'${!'[![:upper:]]* | " export "[\$\"]* | " unset "[\$\"]*)
            __gpu_test_hide "$(__gpu_test_program "${@:1:$#-1}")" || :
            ;;
        esac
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
        [[ ! -o posix ]] && ! declare -F trap >/dev/null &&
            eval 'function trap { __gpu_test_set_handler "$@" && :; } 97>&2 2>/dev/null' &&
            export -nf trap
    }

    __gpu_test_set_handler() {
        unset -f trap
        [[ ${1-} != -- ]] || shift
        # A command would change `$?` and PIPESTATUS, so a redirection tells of the handler's start.
        local mark=' 98>&${__gpu_test_is_in_handler:=-}; { __gpu_test_resume "${_-}"; } 2>/dev/null'
        # Scripts add to a handler by reading it back, and often expect it on one line.
        local handler=${1-} end=';'
        handler=${handler//"$mark"/}
        handler=${handler%"${handler##*[![:space:]]}"}
        case $handler in *[\;\&] | *[#$'\n']*) end=$'\n:;' ;; esac
        if [[ $# -gt 1 && $handler == *[![:digit:]-]* ]]; then
            set -- "{ $handler$end }$mark" "${@:2}"
        fi
        builtin trap -- "$@" 2>&97 && :
    }

    __gpu_test_resume() {
        __gpu_test_is_in_handler=
        [[ ${__gpu_test_is_paused-} != 1 ]] || __gpu_test_begin
    }

    # Notes how the script has the variable. Programs must not see a value that it has not exported.
    __gpu_test_add() {
        __gpu_test_own=${PYTHONPATH+=$PYTHONPATH} __gpu_test_was_exported=1
        case $(declare -p PYTHONPATH) in
        "declare -x "*) ;;
        *) __gpu_test_was_exported= PYTHONPATH= ;;
        esac
        export PYTHONPATH=$__gpu_test_site${PYTHONPATH:+:$PYTHONPATH}
    }

    # Lets a command with the program $1 see the script's own value, as `${PYTHONPATH:-src}` has to. The
    # trap fires again before a program is started: for the next command, or within the wrapper.
    __gpu_test_hide() {
        case $1:$(type -t -- "$1") in
        command:builtin | builtin:builtin) return ;;
        exec:builtin | *:file) __gpu_test_wrap "$1" || return ;;
        # It may be on the command's own PATH, or be a word of a value that has been split.
        ?*:) __gpu_test_wrap "$1" || : ;;
        esac
        [[ -o functrace ]] && (PYTHONPATH=) || return
        local own=:$PYTHONPATH:
        own=${own/":$__gpu_test_site:"/:}
        own=${own#:}
        if [[ -n $own ]]; then
            PYTHONPATH=${own%:}
            return
        fi
        unset PYTHONPATH
        [[ -z $__gpu_test_own ]] || PYTHONPATH=${__gpu_test_own#=}
        if [[ -n $__gpu_test_was_exported ]]; then export PYTHONPATH; else export -n PYTHONPATH; fi
    }

    # Prints the command's program, or nothing if it only sets variables. This runs in a subshell and
    # leaves out the command's own substitutions, so expanding its words has no effect.
    __gpu_test_program() {
        # Until the words are expanded, no variable may hide one of the script's.
        local __line=$BASH_COMMAND __inner __quote
        set +eu
        while [[ $__line == *'$('* ]]; do
            __inner=${__line##*'$('}
            __line=${__line%'$('*}${__inner#*)}
        done
        __line=${__line%%[\<\>\`(]*}
        # That may have cut a quoted word short. A syntax error would end this subshell.
        for __quote in '' \" \'; do
            (eval "__words=($__line$__quote)") && eval "__words=($__line$__quote)" && break
        done
        local word
        for word in "${__words[@]}"; do
            [[ $word == *=* ]] || { printf %s "$word" && return; }
        done
    }

    # In `PYTHONPATH=src python`, the variable is set after the trap. So until the next command, the
    # program's name is that of a function, within which the trap fires again.
    __gpu_test_wrap() {
        case $1 in
        *[![:alnum:]_./+@-]*) return 1 ;;
        *[![:alnum:]_]*) [[ ! -o posix ]] || return ;;
        esac
        # Without functrace, nothing would remove the function in a subshell.
        [[ -o functrace ]] || return
        __gpu_test_shell=${BASHPID-}
        # After `&&`, a failure does not fire an ERR trap once for each of our functions. Standard
        # error is set aside, since `set -x` would show them there.
        eval "function $1 { __gpu_test_run $1 \"\$@\" && :; } 97>&2 2>/dev/null" &&
            __gpu_test_wrapped=$1 && export -nf -- "$1"
    }

    __gpu_test_run() {
        # The program would be given a local that has the name of an exported variable.
        local __word __words=() __is_after_env=
        for __word; do
            case $__is_after_env$__word in
            env | */env) __is_after_env=1 ;;
            1PYTHONPATH=*) __word=PYTHONPATH=$__gpu_test_site:${__word#*=} __is_after_env= ;;
            esac
            __words+=("$__word")
        done
        # Where bash has forked for this command, as for `&`, the program has to keep that pid.
        [[ ${BASHPID-} == "$__gpu_test_shell" || $1 == exec ]] || __words=(exec "${__words[@]}")
        command "${__words[@]}" 2>&97 97>&- && :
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
