# Writes the files of `baton init` as C++ initializers, so that the program needs nothing beside it.
function(baton_embed_starter output)
  set(text "")
  foreach(path IN ITEMS starter/job.yaml quickstart/rewards.py quickstart/prompts.jsonl quickstart/model/config.json
      quickstart/model/tokenizer.json quickstart/model/tokenizer_config.json)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/configs/${path})
    file(READ ${PROJECT_SOURCE_DIR}/configs/${path} content)
    string(REGEX REPLACE "^(starter|quickstart)/" "" name ${path})
    string(APPEND text "{\"${name}\", R\"file(${content})file\"},\n")
  endforeach()
  file(CONFIGURE OUTPUT ${output} CONTENT "@text@" @ONLY)
endfunction()
