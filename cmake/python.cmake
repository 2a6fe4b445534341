# Sets `variable` to the path that the Python `expression` gives, once `module` is imported.
function(get_python_path variable module expression)
  execute_process(COMMAND "${Python_EXECUTABLE}" -X utf8 -c "import ${module}; print(${expression}, end='')"
                  OUTPUT_VARIABLE path ENCODING UTF-8 COMMAND_ERROR_IS_FATAL ANY)
  file(TO_CMAKE_PATH "${path}" path)
  set(${variable} "${path}" PARENT_SCOPE)
endfunction()
