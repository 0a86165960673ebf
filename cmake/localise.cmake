# A script: copies the object FROM to TO, with every name but the C interface's made local. It needs NM and OBJCOPY.

# g++ marks the statics of inline functions as "unique", and objcopy localises those only once they are weak.
execute_process(COMMAND ${NM} --defined-only --portability ${FROM} OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "\n[^ \n]+ u " unique "\n${symbols}")
list(TRANSFORM unique REPLACE "\n(.+) u " "--weaken-symbol=\\1")
execute_process(COMMAND ${OBJCOPY} ${unique} ${FROM} ${TO} COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND ${OBJCOPY} --wildcard --keep-global-symbol=redpoll_* ${TO} COMMAND_ERROR_IS_FATAL ANY)
