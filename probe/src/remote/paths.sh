# shellcheck shell=sh
# Looks for the absolute paths on standard input below the present folder, for disks.rs. A path that
# ends in a slash is a folder to list. A path of which nothing is printed stays unknown.

top=$(pwd -P)
top=${top%/}
tab=$(printf '\t')
found='' folders='' links=''

add() { found="$found$1
"; }

look_for() {
    path=$1
    known=$top${path%/} rest=
    while [ -n "$known" ] && [ ! -e "$known" ] && [ ! -h "$known" ]; do
        rest=/${known##*/}$rest known=${known%/*}
    done
    if [ -h "$known" ]; then known=$(readlink -f -- "$known") || return; fi
    # Only a folder that can be entered shows that it lacks something.
    if [ -d "$known/" ]; then
        cd -P -- "$known/" 2>/dev/null || return
        real=${PWD%/}
    elif [ -e "$known" ] && [ -z "$rest" ] && cd -P -- "${known%/*}/"; then
        real=${PWD%/}/${known##*/}
    else
        return
    fi
    case $real/ in "$top"/*) ;; *) return ;; esac
    case $folders in *"$tab$PWD$tab"*) ;; *) folders="$folders$tab$PWD$tab" ;; esac
    printf 'real\t%s\t%s\n' "${path%/}" "${real#"$top"}$rest"
    if [ -n "$rest" ]; then
        printf 'missing\t%s\n' "${real#"$top"}$rest"
        return
    fi
    add "$real/"
    if [ "$path" != "${path%/}" ] && [ -d "$real" ] && [ -r "$real" ]; then
        printf 'listed\t%s\n' "${real#"$top"}"
        for entry in "$real"/* "$real"/.[!.]* "$real"/..?*; do
            if [ -e "$entry" ] || [ -h "$entry" ]; then add "$entry/"; fi
            if [ -h "$entry" ]; then links="$links$path${entry##*/}
"; fi
        done
    fi
}

while IFS= read -r line; do look_for "$line"; done
# A pool's volume may be a link to a file on other storage.
while [ -n "$links" ]; do
    look_for "${links%%
*}"
    links=${links#*
}
done

printf 'top\t%s\n' "$top"
printf %s "$folders" | tr -s '\t' '\n' | sed '/^$/d' | tr '\n' '\0' | xargs -0 -r stat -f -c "free$tab%n$tab%a$tab%S" || exit
printf %s "$found" | sed 's:\(.\)/$:\1:' | tr '\n' '\0' | xargs -0 -r stat -c "file$tab%n$tab%s$tab%i"
