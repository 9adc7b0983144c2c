#!/bin/sh
# A resident handler for resident.rs. Its payload is a word that says what to do.
say() { printf '{"id":"%s",%s}\n' "$id" "$1" >&4; }
name_processes() {
    sleep 600 &
    echo $$ $! >new
    mv new pids
}

echo '{"type":"ready"}' >&4
while read -r line <&3; do
    id=${line#*\"id\":\"}
    id=${id%%\"*}
    printf '{"type":"error","id":"%s","message":"only a print"}\nand half a line' "$id"
    case $line in
    *'"payload":"pid"'*) say "\"type\":\"result\",\"result\":$$" ;;
    *'"payload":"bytes"'*) say '"type":"result","result_base64":"/wA=","content_type":"a/b"' ;;
    *'"payload":"permanent"'*) say '"type":"error","message":"bad row","permanent":true' ;;
    *'"payload":"busy"'*) say '"type":"error","message":"busy","retry_after":1.5' ;;
    *'"payload":"snooze"'*) say '"type":"snooze","seconds":30' ;;
    *'"payload":"wait"'*) say '"type":"progress","fraction":0.5,"message":"waiting"' ;;
    *'"type":"cancel"'*) say '"type":"error"' ;;
    *'"payload":"gibberish"'*) echo gibberish >&4 ;;
    *'"payload":"flood"'*) cat /dev/zero >&4 ;;
    *'"payload":"die"'*) name_processes && echo out of memory && exit 3 ;;
    *'"payload":"hang"'*) trap '' TERM && name_processes && wait ;;
    esac
done
: >closed
