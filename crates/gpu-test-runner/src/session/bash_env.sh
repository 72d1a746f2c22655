# Bash reads this file as it starts. The trap below keeps gpu-test on PYTHONPATH in scripts that
# replace that variable. A virtual environment needs the trap, because it ignores PYTHONUSERBASE.
{
    __gpu_test_site=${BASH_SOURCE[0]%/*}
    __gpu_test_wrapped=()

    __gpu_test_keep() {
        case :${PYTHONPATH-}: in
        *:"$__gpu_test_site":*) ;;
        *) export PYTHONPATH=$__gpu_test_site${PYTHONPATH:+:$PYTHONPATH} ;;
        esac
        case " __gpu_test_run ${__gpu_test_wrapped[*]-} " in *" ${FUNCNAME[1]-:} "*) return 0 ;; esac
        case ${#__gpu_test_wrapped[@]} in 0) ;; *) unset -f -- "${__gpu_test_wrapped[@]}" ;; esac
        __gpu_test_wrapped=()
        case " $BASH_COMMAND" in
        # With functrace, this trap would also fire as each function that is called returns.
        " trap "*" RETURN"*) set +o functrace ;;
        *" PYTHONPATH="*" "*) __gpu_test_wrap_programs ;;
        esac
    }

    # In `PYTHONPATH=src python`, the variable is set after this trap. So until the next command, each
    # word that names a program names a function instead. A word is expanded only if that has no
    # effect.
    __gpu_test_wrap_programs() {
        local rest="${BASH_COMMAND//[\"\']/} " word options=$-
        __gpu_test_shell=${BASHPID-}
        set +u
        while [ -n "$rest" ]; do
            word=${rest%% *} rest=${rest#* }
            word=${word//:-/%}
            case $word in "" | -* | *[!-[:alnum:]_./~+\$\{\}%]*) continue ;; esac
            eval "word=${word//%/:-}" || continue
            case $word in *[!-[:alnum:]_./+@]*) continue ;; esac
            if { [ "$word" = exec ] || type -P -- "$word"; } && ! declare -F -- "$word"; then
                eval "function $word { __gpu_test_run $word \"\$@\"; }" && __gpu_test_wrapped+=("$word")
            fi
        done >/dev/null
        case $options in *u*) set -u ;; esac
    }

    __gpu_test_run() {
        {
            local word words=()
            for word; do
                case $word in PYTHONPATH=*) word=PYTHONPATH=$__gpu_test_site:${word#*=} ;; esac
                words+=("$word")
            done
        } 2>/dev/null
        # Where bash has forked for this command, as for `&`, the program has to keep that process id.
        if [[ ${BASHPID-} != "$__gpu_test_shell" && $1 != exec ]]; then exec "${words[@]}"; fi
        command "${words[@]}"
    }

    set -o functrace
    # The last argument is what `$_` is afterwards.
    trap '{ __gpu_test_keep "${_-}"; } 2>/dev/null' DEBUG
} 2>/dev/null
if [ -r "${GPU_TEST_OWN_BASH_ENV-}" ]; then . "$GPU_TEST_OWN_BASH_ENV"; fi
