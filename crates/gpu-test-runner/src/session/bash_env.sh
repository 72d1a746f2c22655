# Bash reads this file as it starts. The trap below keeps gpu-test on PYTHONPATH in scripts that
# replace that variable. A virtual environment needs the trap, because it ignores PYTHONUSERBASE.
{
    __gpu_test_site=${BASH_SOURCE[0]%/*}
    __gpu_test_keep() {
        case :${PYTHONPATH-}: in
        *:"$__gpu_test_site":*) ;;
        *) export PYTHONPATH=$__gpu_test_site${PYTHONPATH:+:$PYTHONPATH} ;;
        esac
        # `PYTHONPATH=src pytest` comes after this trap, so that one command goes through a shim.
        case ${PATH-} in "$__gpu_test_site/path-shims:"*) PATH=${PATH#*:} ;; esac
        case " $BASH_COMMAND" in
        # With functrace, this trap would also fire as each function that is called returns.
        " trap "*" RETURN"*) set +o functrace ;;
        *" PATH="*) ;;
        *" PYTHONPATH="*" "*) PATH=$__gpu_test_site/path-shims:${PATH-} ;;
        esac
    }
    set -o functrace
    # The last argument is what `$_` is afterwards.
    trap '{ __gpu_test_keep "${_-}"; } 2>/dev/null' DEBUG
} 2>/dev/null
if [ -r "${GPU_TEST_OWN_BASH_ENV-}" ]; then . "$GPU_TEST_OWN_BASH_ENV"; fi
